"""The picture of a method's stages."""

import io
from contextlib import suppress
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from xxhash import xxh3_128_hexdigest

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.report.figures import panels, rendered, wrapped
from fastlbp.store.atomic import atomic_file

# The picture carries a digest of its pixels, which tells ours from one that was edited or is someone else's.
_STAMP = "fastlbp pixels"


def _is_ours(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as picture:
        return not path.is_symlink() and picture.info.get(_STAMP) == xxh3_128_hexdigest(picture.tobytes())
    return False


def write_stages(path: Path, title: str, stages: dict[str, dict[str, Array]], reason: str | None = None) -> None:
    """`stages` has the maps of each method by their titles, and `reason` says why the capture cannot be used."""
    if (path.exists() or path.is_symlink()) and not _is_ours(path):
        raise InputError(f"{path} exists, and is not as fastlbp wrote it: move it, or choose another out=")
    maps = [(method, name, values) for method, found in stages.items() for name, values in found.items()]

    def draw() -> Figure:
        figure, axes = panels(len(maps), 5 if len(maps) <= 5 else 4, (2.1, 2.35))
        for plot, (method, name, values) in zip(axes, maps, strict=True):
            plot.imshow(values, cmap="viridis" if name == "Orientation" else "gray", interpolation="nearest")
            plot.set(title=name if len(stages) == 1 else f"{method}: {name}", xticks=[], yticks=[])
        heading = f"{title}: {', '.join(stages)}" + (f"\nRefused: {reason}" if reason else "")
        figure.suptitle(wrapped(heading, int(12 * figure.get_figwidth())))
        return figure

    picture, stamp = Image.open(io.BytesIO(rendered(draw, ["png"])["png"])), PngInfo()
    stamp.add_text(_STAMP, xxh3_128_hexdigest(picture.tobytes()))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        picture.save(file, "PNG", pnginfo=stamp)
