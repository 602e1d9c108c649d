"""`draw_stages`, which draws what a method makes of one capture."""

import os
from pathlib import Path
from typing import Unpack

from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError
from fastlbp.keywords import checked, refuse_given
from fastlbp.methods.choice import Methods
from fastlbp.report.stages import palm_stages, write_stages
from fastlbp.store.reader import FilePath, Reader, ReadOptions
from fastlbp.workflows.probes import Probes


@checked
def draw_stages(
    image: FilePath, methods: Methods = None, out: FilePath = ".", **options: Unpack[ReadOptions]
) -> tuple[Path, dict[str, list[str]]]:
    """Draw the steps from a capture to its ROI, and each map that a method makes of that.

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
    (capture,), acquisition = probes = Probes.of([image], reader, None)
    chosen = reader.methods(methods, acquisition.preset, acquisition.roi.size)
    if target.is_dir() or not target.suffix or os.fspath(out).endswith(("/", os.sep)):
        target /= "-".join([Path(image).stem, *(method.name for method in chosen)]) + ".png"
    elif target.suffix.lower() != ".png":
        raise InputError(f"{target} must end in .png, or be a folder")
    (reason,), picture = probes.acquired().found.reasons, capture.picture()
    region = acquisition.roi.cut(picture, capture.name, capture.landmarks)
    mode = acquisition.roi.mode
    stages = {"palm": palm_stages(picture, capture.landmarks, mode)} if mode in ("palm", "photo") else {}
    if region.reason is None:
        stages |= {method.name: {"ROI": region.image, **method.stages(region.image)} for method in chosen}
    write_stages(target, printable(Path(image).name), stages, reason)
    return target, {method: list(maps) for method, maps in stages.items()}
