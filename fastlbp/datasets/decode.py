"""Image files to grey levels. OpenCV decodes; the header is checked first, so no bad file costs memory."""

import io
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.datasets.grey import as_grey
from fastlbp.errors import InputError

MAX_PIXELS = 50_000_000
EXTENSIONS = frozenset({"bmp", "png", "tif", "tiff", "pgm", "ppm", "pnm", "jpg", "jpeg"})

_FULL_DEPTH_UPRIGHT = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR  # IMREAD_UNCHANGED would ignore EXIF turns
_DAMAGED = "the image is damaged or cut short"

_log_lock = threading.Lock()
_log_levels: list[int] = []  # one entry for each running decode; the first is the user's own level


def decode(data: bytes, name: str) -> NDArray:
    """The upright grey image (h, w) in a BMP, PNG, TIFF, PGM or JPEG file, with the types of `as_grey`."""
    try:
        image = _pixels(data)
        return image if image.ndim == 2 and image.dtype == np.uint8 else _to_grey(image)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (cv2.error, struct.error):
        raise InputError(f"{name}: {_DAMAGED}") from None


def _pixels(data: bytes) -> NDArray:
    buffer = np.frombuffer(data, np.uint8)
    if _check_header(data):
        image = cv2.imdecode(buffer, _FULL_DEPTH_UPRIGHT)
    else:
        with _opencv_silenced():
            image = cv2.imdecode(buffer, _FULL_DEPTH_UPRIGHT)
    if image is None:
        raise InputError(_DAMAGED)
    return image


def _to_grey(image: NDArray) -> NDArray:
    if image.ndim == 2:
        return as_grey(image)
    # Levels before mixing, so that a colour picture scaled to 16 bits rounds as its 8-bit form does.
    colour = as_grey(image.reshape(len(image), -1)).reshape(image.shape)
    if colour.dtype != np.uint8 and (colour == colour[..., :1]).all():
        return np.ascontiguousarray(colour[..., 0])
    return cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)


def _check_header(data: bytes) -> bool:
    """Refuse a file that is too large or cut short. True if OpenCV will have nothing to log about it."""
    if data.startswith(b"BM"):
        start, header, width, height, bits, compression = struct.unpack_from("<IIii2xHI", data, 10)
        if header == 12:  # the oldest header has 16-bit sides
            width, height = struct.unpack_from("<HH", data, 18)
        _check_size(abs(width), abs(height))
        return header == 40 and compression == 0 and start + (width * bits + 31) // 32 * 4 * abs(height) <= len(data)
    if data.startswith(b"\x89PNG"):
        _check_size(*struct.unpack_from(">II", data, 16))
        if data.rfind(b"IEND\xaeB`\x82") < 0:
            raise InputError(_DAMAGED)
        return True
    _check_with_pillow(data)
    return False


def _check_with_pillow(data: bytes) -> None:
    # The format classes read the header alone, and leave the pixel limit to us.
    from PIL import ImageFile, JpegImagePlugin, PpmImagePlugin, TiffImagePlugin

    reader: type[ImageFile.ImageFile]
    is_jpeg = data.startswith(b"\xff\xd8")
    if is_jpeg:
        reader = JpegImagePlugin.JpegImageFile
    elif data.startswith((b"II", b"MM")):
        reader = TiffImagePlugin.TiffImageFile
        if struct.unpack_from("<I" if data.startswith(b"II") else ">I", data, 4)[0] >= len(data):
            raise InputError(_DAMAGED)  # the header was at the lost end; Pillow would also warn
    elif data.startswith((b"P2", b"P3", b"P5", b"P6")):
        reader = PpmImagePlugin.PpmImageFile
    else:
        raise InputError("not a BMP, PNG, TIFF, PGM or JPEG image" if data else "the file is empty")
    stream = io.BytesIO(data)
    try:
        size = reader(stream).size
    except Exception:  # damaged headers raise many kinds
        raise InputError(f"{_DAMAGED}, or has an unsupported pixel type") from None
    _check_size(*size)
    if is_jpeg and data.find(b"\xff\xd9", stream.tell()) < 0:  # OpenCV would fill the missing part with grey
        raise InputError(_DAMAGED)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}×{height} is past the limit of {MAX_PIXELS:,} pixels")


@contextmanager
def _opencv_silenced() -> Iterator[None]:
    """OpenCV has one log level for the process, so the last thread to leave puts it back."""
    log = cv2.utils.logging
    with _log_lock:
        _log_levels.append(log.getLogLevel())
        log.setLogLevel(log.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        with _log_lock:
            log.setLogLevel(_log_levels.pop())
