"""Turns image files into upright pictures and grey levels, and says why a file cannot be read."""

import re
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.grey import as_grey
from fastlbp.captures.image_formats import DAMAGED, READERS, read_tiff
from fastlbp.errors import InputError

FORMATS = "BMP, PNG, TIFF, PGM/PPM, JPEG or WebP"

_READ = "bmp dib png tif tiff btf pbm pgm ppm pnm jpg jpeg jpe jfif jif mpo webp"
_CAMERA_RAW = "3fr arw cr2 cr3 crw dng erf iiq kdc mrw nef nrw orf pef raf rw2 rwl sr2 srf srw x3f"
# Formats that are listed only to be refused by name: their endings, and their first bytes.
_UNREAD = {
    "AVIF": ("avif", rb"....ftypavi"),
    "HEIC": ("heic heif hif", rb"....ftyp(hei|hev|mif1|msf1)"),
    "GIF": ("gif", rb"GIF8"),
    "JPEG 2000": ("jp2 j2k j2c jpc jpf jpx", rb"....jP  |\xff\x4f\xff\x51"),
    "JPEG XL": ("jxl", rb"....JXL |\xff\x0a"),
    "JPEG XR": ("jxr wdp", rb"II\xbc"),
    "JPEG-LS": ("jls", None),
    "DICOM": ("dcm dicom", rb".{128}DICM"),
    "WSQ": ("wsq", rb"\xff\xa0"),
    "Photoshop": ("psd", rb"8BPS"),
    "OpenEXR": ("exr", None),
    "PAM": ("pam", rb"P7\s"),
    "PFM": ("pfm", rb"P[fF]\s"),
    "PCX": ("pcx", None),
    "QOI": ("qoi", None),
    "Sun raster": ("ras", None),
    "TGA": ("tga", None),
    "raw": (f"raw {_CAMERA_RAW}", None),
}
_FORMAT_OF_ENDING = {ending: kind for kind, (endings, _) in _UNREAD.items() for ending in endings.split()}
_CAMERA_RAW_ENDINGS = tuple(f".{ending}" for ending in _CAMERA_RAW.split())
EXTENSIONS = frozenset({*_READ.split(), *_FORMAT_OF_ENDING})

_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's code for each EXIF orientation
_TRANSPOSED = (5, 6, 7, 8)


def decode(data: bytes, name: str) -> NDArray:
    """Decode a file into an upright grey image (h, w), with the types of `as_grey`. Errors start with `name`."""
    return to_grey(decode_colour(data, name))


def decode_colour(data: bytes, name: str) -> NDArray:
    """Decode a file into an upright picture, (h, w) or RGB (h, w, 3), in the levels of `as_grey`.

    Alpha is dropped. A colour picture need not be contiguous.
    """
    try:
        read = READERS.get(data[:2])
        if read is None or (read is read_tiff and name.lower().endswith(_CAMERA_RAW_ENDINGS)):
            raise InputError(_not_read(data, name) or f"not a {FORMATS} image")
        samples, orientation = read(data)
        picture = samples if samples.ndim == 2 and samples.dtype == np.uint8 else _levels(samples)
        return _upright(picture, orientation) if orientation else picture
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # the libraries raise many kinds for a damaged file
        cause = error if isinstance(error, InputError) else _not_read(data, name)
        raise InputError(f"{name}: {cause or DAMAGED + ', or has an unsupported pixel type'}") from None


def to_grey(picture: NDArray) -> NDArray:
    """Turn a picture from `decode_colour` into a grey image (h, w), as 0.299 R + 0.587 G + 0.114 B."""
    if picture.ndim == 2:
        return np.ascontiguousarray(picture)
    if picture.dtype != np.uint8 and (picture == picture[..., :1]).all():  # mixing would change the last digit
        return np.ascontiguousarray(picture[..., 0])
    if picture.strides[2] < 0:  # a view of what OpenCV has read
        return cv2.cvtColor(picture[..., ::-1], cv2.COLOR_BGR2GRAY)
    if picture.dtype == np.uint8:
        return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    # Floats are summed in one order, so that the same picture has the same levels in every format.
    return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), cv2.COLOR_BGR2GRAY)


def _upright(picture: NDArray, orientation: Any) -> NDArray:
    """Turn and mirror a picture as its EXIF orientation asks."""
    picture = cv2.transpose(picture) if orientation in _TRANSPOSED else picture
    return cv2.flip(picture, _FLIPS[orientation]) if orientation in _FLIPS else picture


def _levels(samples: NDArray) -> NDArray:
    if samples.ndim == 2 or samples.shape[2] < 3:
        return as_grey(samples if samples.ndim == 2 else samples[..., 0])
    if samples.dtype == np.uint8 and samples.shape[2] <= 4:
        return samples if samples.shape[2] == 3 else cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB)
    # Levels are found before the colours are mixed, so that
    # a colour picture scaled to 16 bits rounds as its 8-bit form does.
    height, width, _ = samples.shape
    order = -1 if samples.strides[2] < 0 else 1  # as they lie in memory, which saves a slow copy
    return as_grey(samples[..., :3][..., ::order].reshape(height, -1)).reshape(height, width, 3)[..., ::order]


def _not_read(data: bytes, name: str) -> str | None:
    """Give the reason for refusing a file that is empty, or whose format is known but is not read."""
    if not data:
        return "the file is empty"
    by_content = (kind for kind, (_, start) in _UNREAD.items() if start and re.match(start, data, re.DOTALL))
    kind = next(by_content, None) or _FORMAT_OF_ENDING.get(name.rpartition(".")[2].lower())
    return kind and f"{kind} images are not read; convert it to PNG"
