"""`draw_stages`: what a method makes of one capture."""

import os
from pathlib import Path
from typing import Unpack

from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError
from fastlbp.report.stages import palm_stages, write_stages
from fastlbp.workflows.choosing import Methods
from fastlbp.workflows.probes import Probes
from fastlbp.workflows.reading import FilePath, Reader, ReadOptions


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
        A .png file, or a folder for NAME-METHOD.png. Only an unedited picture of its own is replaced.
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
    (capture,), acquisition = probes = Probes.of([image], reader, None)
    chosen = reader.methods(methods, acquisition.preset, acquisition.roi.size)
    if target.is_dir() or not target.suffix or os.fspath(out).endswith(("/", os.sep)):
        target /= "-".join([Path(image).stem, *(method.name for method in chosen)]) + ".png"
    elif target.suffix.lower() != ".png":
        raise InputError(f"{target} must end in .png, or be a folder")
    (reason,), picture = probes.acquired().found.reasons, capture.picture()
    region = acquisition.roi.cut(picture, capture.name, capture.landmarks)
    stages = {"palm": palm_stages(picture, capture.landmarks)} if acquisition.roi.mode == "palm" else {}
    if region.reason is None:
        stages |= {method.name: {"ROI": region.image, **method.stages(region.image)} for method in chosen}
    write_stages(target, printable(Path(image).name), stages, reason)
    return target, {method: list(maps) for method, maps in stages.items()}
