"""One call for each command on a gallery file."""

from pathlib import Path
from typing import Any, Unpack

from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError
from fastlbp.gallery import intake
from fastlbp.gallery.enrolling import Enrolment
from fastlbp.gallery.gallery import DEFAULT_FMR, DEFAULT_FPIR, Gallery, GalleryOptions
from fastlbp.gallery.matches import Match
from fastlbp.gallery.settings import Settings
from fastlbp.store.gallery_file import create_gallery
from fastlbp.workflows.choosing import listed
from fastlbp.workflows.deciding import Recognition
from fastlbp.workflows.reading import Reader, ReadOptions


def _one(values: Any, what: str) -> Any:
    if len(values := listed(values)) > 1:
        raise InputError(f"a gallery has one {what}")
    return values[0] if values else None


def _opened(path: Path, method: Any, metric: Any, p: float | None, reader: Reader) -> Gallery:
    if reader.assess is False:
        raise InputError("a gallery file judges every capture, so assess=False does not apply")
    options = {name: getattr(reader, name) for name in GalleryOptions.__annotations__}
    return Gallery.open(path, _one(method, "method"), metric=_one(metric, "metric"), p=p, cache=reader.cache, **options)


def enrol_in(
    path: Path,
    identity: str | None,
    sources: Any,
    method: Any = None,
    *,
    metric: Any = None,
    p: float | None = None,
    check: bool = True,
    **options: Unpack[ReadOptions],
) -> Enrolment:
    """Enrol a list of images of one `identity` or, with none, a database.

    A gallery that does not exist is made once they have been read, so that a wrong option leaves no file that keeps it.
    """
    reader = Reader(**(options | {"cache": False}))
    if not path.exists() and reader.assess is not False:
        settings = Settings.chosen(_one(method, "method"), _one(metric, "metric"), p, reader, sources)
        found = _read(settings, identity, sources, reader)
        try:
            create_gallery(path, settings.stored())
        except InputError:
            if not path.exists():
                raise
        else:
            with _opened(path, method, metric, p, reader) as gallery:
                return _add(gallery, identity, found, check)
    with _opened(path, method, metric, p, reader) as gallery:  # perhaps another process has just made it
        return _add(gallery, identity, _read(gallery._ledger.settings, identity, sources, reader), check)


def _read(settings: Settings, identity: str | None, sources: Any, reader: Reader) -> Any:
    if identity is None:
        return intake.database(settings, sources, reader)
    return intake.one_hand(settings, identity, sources, None, reader.landmarks)


def _add(gallery: Gallery, identity: str | None, found: Any, check: bool) -> Enrolment:
    return gallery._add_all(found[0], found[1], check) if identity is None else gallery._add_hand(found, check)


def recognise_in(
    images: Any,
    path: Path,
    method: Any = None,
    *,
    fpir: float | None = None,
    threshold: float | None = None,
    k: int = 5,
    metric: Any = None,
    p: float | None = None,
    normalize: str | None = None,
    cohort: Any = None,
    **options: Unpack[ReadOptions],
) -> list[Recognition]:
    """`recognise`, in a gallery file. It always decides, at the default risk if none is given."""
    if threshold is not None or normalize not in (None, "none") or cohort is not None:
        raise InputError("a gallery file finds its own threshold from fpir=, and takes no threshold= or normalize=")
    reader, fpir, found = Reader(**options), DEFAULT_FPIR if fpir is None else fpir, []
    with _opened(path, method, metric, p, reader) as gallery:
        settings, limit = gallery._ledger.settings, gallery.threshold(fpir) if len(gallery) else None
        for image in images:
            match = gallery.identify(image, fpir, k=k, landmarks=reader.landmarks)
            about = printable(str(image)), settings.method.name, settings.matcher.name
            reason = None if match.usable else match.reason
            found.append(Recognition(*about, match.identity, limit, reason, match.candidates))
    return found


def verify_in(
    path: Path, identity: str, image: Path, method: Any, fmr: float | None, **options: Unpack[ReadOptions]
) -> Match:
    reader = Reader(**options)
    with _opened(path, method, None, None, reader) as gallery:
        return gallery.verify(identity, image, DEFAULT_FMR if fmr is None else fmr, landmarks=reader.landmarks)
