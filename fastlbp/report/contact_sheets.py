"""Sheets of hands with their squares drawn on them, each beside its ROI."""

import math
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from fastlbp.arrays import Array
from fastlbp.captures.palm.outline import eight_bit
from fastlbp.captures.roi import Region
from fastlbp.threads import thread_map

SQUARE_COLOUR, TOP_COLOUR = (0, 200, 255), (255, 220, 0)

_HAND, _ROI, _CAPTION, _GAP = 176, 96, 40, 6  # pixels
_COLUMNS, _ROWS = 6, 8
_WIDTH, _HEIGHT = _HAND + _ROI + _GAP, _HAND + _CAPTION
_NAME_LETTERS, _REASON_LETTERS, _LINE_HEIGHT = 48, 56, 12
_PENS_ACROSS = 160
_FRACTION_BITS = 4  # OpenCV draws in sixteenths of a pixel


def rgb_copy(picture: Array) -> Array:
    levels = eight_bit(picture)
    return levels.copy() if levels.ndim == 3 else cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB)


def pen_width(picture: Array) -> int:
    return max(round(max(picture.shape) / _PENS_ACROSS), 1)


def with_square(picture: Array, corners: Array) -> Array:
    """An RGB copy with the square drawn on it. The side towards the fingers is yellow."""
    canvas, points = rgb_copy(picture), np.rint(corners * 2**_FRACTION_BITS).astype(np.int32)
    cv2.polylines(canvas, [points], True, SQUARE_COLOUR, pen_width(canvas), cv2.LINE_AA, _FRACTION_BITS)
    cv2.polylines(canvas, [points[:2]], False, TOP_COLOUR, pen_width(canvas), cv2.LINE_AA, _FRACTION_BITS)
    return canvas


def thumbnail(picture: Array, region: Region, name: str, reason: str | None) -> Image.Image:
    """One cell of a sheet: the hand, its ROI, its name, and the reason if it cannot be used."""
    scale = _HAND / max(picture.shape[:2])
    size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
    hand = cv2.resize(eight_bit(picture), size, interpolation=cv2.INTER_AREA)
    if region.corners is not None:
        hand = with_square(hand, (region.corners + 0.5) * scale - 0.5)
    cell = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    cell.paste(Image.fromarray(hand), (0, _HAND - len(hand)))
    cell.paste(Image.fromarray(eight_bit(region.image)).resize((_ROI, _ROI)), (size[0], _HAND - _ROI))
    pen, lines = ImageDraw.Draw(cell), textwrap.wrap(reason or "", _REASON_LETTERS, max_lines=2)
    pen.text((0, _HAND + 1), name[-_NAME_LETTERS:].replace("\n", " "), fill="black")
    pen.text((0, _HAND + 1 + _LINE_HEIGHT), "\n".join(lines), fill="firebrick", spacing=1)
    return cell


def write_contact_sheets(draw: Callable[[int], Image.Image], rows: Sequence[int], folder: Path) -> list[Path]:
    """Write the thumbnails that `draw` makes of `rows`, in their order, and return the files."""

    def write(number: int) -> Path:
        own = rows[number * _COLUMNS * _ROWS :][: _COLUMNS * _ROWS]
        size = _WIDTH * min(len(own), _COLUMNS), _HEIGHT * math.ceil(len(own) / _COLUMNS)
        sheet = Image.new("RGB", size, "white")
        for place, row in enumerate(own):
            sheet.paste(draw(row), (place % _COLUMNS * _WIDTH, place // _COLUMNS * _HEIGHT))
        sheet.save(path := folder / f"contact-sheet-{number + 1:02d}.png", compress_level=1)
        return path

    return thread_map(write, range(math.ceil(len(rows) / (_COLUMNS * _ROWS))))
