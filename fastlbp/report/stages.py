"""The picture of the stages from a hand to its ROI, and from the ROI to a method's features."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Unpack

import cv2
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from xxhash import xxh3_128_hexdigest

from fastlbp.arrays import Array
from fastlbp.captures.palm.location import locate, locate_in_photo, locate_with_fit
from fastlbp.captures.palm.outline import brightness_view, eight_bit, silhouettes
from fastlbp.captures.palm.square import as_landmarks, is_near
from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError
from fastlbp.keywords import checked, refuse_given
from fastlbp.methods.choice import Methods
from fastlbp.report.figures import panels, rendered, wrapped
from fastlbp.report.roi_export import TOP_COLOUR, pen_width, rgb_copy, with_square
from fastlbp.store.files import atomic_file
from fastlbp.store.probes import Probes
from fastlbp.store.reader import FilePath, Reader, ReadOptions

# A picture stores a digest of its pixels under this key. That shows whether we drew it, and whether it was edited.
_STAMP = "fastlbp pixels"
_SEEN_COLOUR, _UNSEEN_COLOUR = (255, 60, 60), (150, 90, 255)


@checked
def draw_stages(
    image: FilePath, methods: Methods = None, out: FilePath = ".", **options: Unpack[ReadOptions]
) -> tuple[Path, dict[str, list[str]]]:
    """Draw the steps from a capture to its ROI, and each map that a method computes from the ROI.

    Parameters
    ----------
    image : path
    methods : method or list of methods, optional
        The default is LOBP.
    out : path
        A .png file, or a folder for NAME-METHOD.png. A file is replaced only if fastlbp drew it and nobody edited it.
    **options
        As in `evaluate`.

    Returns
    -------
    file : Path
    stages : dict
        The titles of the pictures, by method.

    Examples
    --------
    >>> fastlbp.draw_stages("a.bmp")[0].name
    'a-lobp.png'
    """
    reader, target = Reader(**options), Path(out)
    for_databases = {"layout": reader.layout, "pattern": reader.pattern, "manifest": reader.manifest}
    refuse_given("applies to a database, and this is one image", **for_databases, skip_bad=reader.skip_bad)
    reader.refuse_cache_folder("to one image")
    (capture,), acquisition = probes = Probes.of([image], reader, None)
    chosen = reader.methods(methods, acquisition.preset, acquisition.roi.size)
    if target.is_dir() or not target.suffix or os.fspath(out).endswith(("/", os.sep)):
        target /= "-".join([Path(image).stem, *(method.name for method in chosen)]) + ".png"
    elif target.suffix.lower() != ".png":
        raise InputError(f"{target} must end in .png, or be a folder")
    (reason,), picture = probes.acquired().regions.reasons, capture.picture()
    region = acquisition.roi.cut(picture, capture.name, capture.landmarks)
    mode = acquisition.roi.mode
    stages = {"palm": palm_stages(picture, capture.landmarks, mode)} if mode in ("palm", "photo") else {}
    if region.reason is None:
        stages |= {method.name: {"ROI": region.image, **method.stages(region.image)} for method in chosen}
    title = f"{printable(Path(image).name)}: {', '.join(stages)}" + (f"\nRefused: {reason}" if reason else "")
    _write_stages(target, title, stages)
    return target, {method: list(maps) for method, maps in stages.items()}


def palm_stages(picture: Array, landmarks: Array | None = None, mode: str = "palm") -> dict[str, Array]:
    """Give a picture of each step that the search for the palm completed, by its title."""
    stages = {"Hand": eight_bit(picture)}
    if mode == "photo" or landmarks is not None:
        located, points = locate_in_photo(picture) if landmarks is None else (locate(picture, landmarks), landmarks)
        stages["Landmarks"] = canvas = rgb_copy(picture)
        for point in as_landmarks(points):
            if is_near(point, picture):
                _mark(canvas, complex(*point), _SEEN_COLOUR)
    else:
        located, fit = locate_with_fit(picture)
        if fit:
            stages["Silhouette"] = fit.mask
            stages["Valleys"] = canvas = rgb_copy(fit.view.grey)
            cv2.line(canvas, _pixel(fit.floors[0]), _pixel(fit.floors[-1]), TOP_COLOUR, pen_width(canvas), cv2.LINE_AA)
            for floor, way in zip(fit.floors, fit.ways, strict=True):
                _mark(canvas, floor, _SEEN_COLOUR if way else _UNSEEN_COLOUR)
        elif first := next(silhouettes(brightness_view(picture).grey), None):
            stages["Silhouette"] = first.mask
    if located.corners is not None:
        stages["Square"] = with_square(picture, located.corners)
    return stages


def _mark(canvas: Array, point: complex, colour: tuple[int, int, int]) -> None:
    cv2.circle(canvas, _pixel(point), 2 * pen_width(canvas), colour, cv2.FILLED, cv2.LINE_AA)


def _pixel(point: complex) -> tuple[int, int]:
    return round(point.real), round(point.imag)


def _is_ours(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as picture:
        return not path.is_symlink() and picture.info.get(_STAMP) == xxh3_128_hexdigest(picture.tobytes())
    return False


def _write_stages(path: Path, title: str, stages: dict[str, dict[str, Array]]) -> None:
    if (path.exists() or path.is_symlink()) and not _is_ours(path):
        raise InputError(f"{path} exists, and was edited or not drawn by fastlbp: move it, or choose another out=")
    maps = [(method, name, values) for method, own in stages.items() for name, values in own.items()]

    def draw() -> Figure:
        figure, axes = panels(len(maps), 5 if len(maps) <= 5 else 4, (2.1, 2.35))
        for plot, (method, name, values) in zip(axes, maps, strict=True):
            plot.imshow(values, cmap="viridis" if name == "Orientation" else "gray", interpolation="nearest")
            plot.set(title=name if len(stages) == 1 else f"{method}: {name}", xticks=[], yticks=[])
        figure.suptitle(wrapped(title, figure))
        return figure

    picture, stamp = Image.open(io.BytesIO(rendered(draw, ["png"])["png"])), PngInfo()
    stamp.add_text(_STAMP, xxh3_128_hexdigest(picture.tobytes()))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        picture.save(file, "PNG", pnginfo=stamp)
