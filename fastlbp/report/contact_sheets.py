"""Sheets of hands with their squares drawn on them, each beside its ROI."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from fastlbp.arrays import Array
from fastlbp.captures.palm.drawing import with_square
from fastlbp.captures.palm.view import eight_bit
from fastlbp.captures.roi import Region
from fastlbp.threads import thread_map

Proof = Image.Image

_HAND, _ROI, _CAPTION, _GAP = 176, 96, 40, 6
_COLUMNS, _ROWS = 6, 8
_WIDTH, _HEIGHT = _HAND + _ROI + _GAP, _HAND + _CAPTION


def proof_of(picture: Array, region: Region, name: str, reason: str | None) -> Proof:
    scale = _HAND / max(picture.shape[:2])
    size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
    hand = cv2.resize(eight_bit(picture), size, interpolation=cv2.INTER_AREA)
    if region.corners is not None:
        hand = with_square(hand, (region.corners + 0.5) * scale - 0.5)
    proof = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    proof.paste(Image.fromarray(hand), (0, _HAND - len(hand)))
    proof.paste(Image.fromarray(eight_bit(region.image)).resize((_ROI, _ROI)), (size[0], _HAND - _ROI))
    pen = ImageDraw.Draw(proof)
    pen.text((0, _HAND + 1), name[-48:].replace("\n", " "), fill="black")
    pen.text((0, _HAND + 13), "\n".join(textwrap.wrap(reason or "", 56, max_lines=2)), fill="firebrick", spacing=1)
    return proof


def contact_sheets(draw: Callable[[int], Proof], rows: Sequence[int], folder: Path) -> list[Path]:
    def write(number: int) -> Path:
        own = rows[number * _COLUMNS * _ROWS :][: _COLUMNS * _ROWS]
        sheet = Image.new("RGB", (_WIDTH * min(len(own), _COLUMNS), _HEIGHT * -(-len(own) // _COLUMNS)), "white")
        for place, row in enumerate(own):
            sheet.paste(draw(row), (place % _COLUMNS * _WIDTH, place // _COLUMNS * _HEIGHT))
        sheet.save(path := folder / f"contact-sheet-{number + 1:02d}.png", compress_level=1)
        return path

    return thread_map(write, range(int(np.ceil(len(rows) / (_COLUMNS * _ROWS)))))
