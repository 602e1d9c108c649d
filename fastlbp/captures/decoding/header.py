"""What every format's header settles: whether the picture may be decoded, and which way is up."""

import io
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import cv2
from numpy.typing import NDArray

from fastlbp.errors import InputError

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
DAMAGED = "the image is damaged or cut short"
ORIENTATION = 274  # the same tag in TIFF and EXIF

_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's codes; orientations 5 to 8 are transposed first


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}×{height} is past the limit of {MAX_PIXELS:,} pixels")


def upright(picture: NDArray, orientation: Any) -> NDArray:
    """A picture of uint8 or float32 levels, turned and mirrored as its EXIF orientation asks."""
    return mirrored(cv2.transpose(picture) if orientation in (5, 6, 7, 8) else picture, orientation)


def mirrored(picture: NDArray, orientation: Any) -> NDArray:
    return cv2.flip(picture, _FLIPS[orientation]) if orientation in _FLIPS else picture


class _WholeReads(io.BytesIO):
    """Pillow answers a short read with a warning, which no thread can silence for itself alone."""

    def read(self, size: Any = -1) -> bytes:
        if len(found := super().read(size)) < size:
            raise EOFError
        return found


def first_directory(tiff: bytes) -> "ImageFileDirectory_v2":
    """The tags of a TIFF's first page, or of an EXIF block, as far as they can be read."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    # Pillow knows a BigTIFF by its little-endian mark alone, so the byte order goes apart.
    header = b"II+\0" + tiff[4:16] if b"+" in tiff[2:4] else tiff[:8]
    tags, stream = ImageFileDirectory_v2(header, prefix=tiff[:2]), _WholeReads(tiff)
    stream.seek(tags.next)
    tags.next = 0
    with suppress(EOFError):
        tags.load(stream)
    return tags


def exif_orientation(exif: bytes | None) -> Any:
    if exif:
        with suppress(Exception):  # broken EXIF is common, and spoils no pixel
            return first_directory(exif.removeprefix(b"Exif\0\0")).get(ORIENTATION)
    return None
