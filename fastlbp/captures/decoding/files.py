"""Image files to upright pictures and grey levels. The size is checked first, so no bad file costs memory.

A file's first bytes choose its reader, and each reader imports its library when it is first used.
"""

import io
import logging
import re
import struct
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.decoding.header import DAMAGED, check_size, exif_orientation, upright
from fastlbp.captures.grey import as_grey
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

_AS_STORED = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
_BMP_HEADER = struct.Struct("<10xIIii2xHII")

# Without a handler, libpng's remarks on colour profiles and interlacing would be printed for every file.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

Stored = tuple[NDArray, Any]  # samples, shaped (h, w) or (h, w, channels) in RGB order, and their EXIF orientation


def decode(data: bytes, name: str) -> NDArray:
    """The upright grey image (h, w) in an image file, with the types of `as_grey`. Errors start with `name`."""
    return to_grey(decode_colour(data, name))


def decode_colour(data: bytes, name: str) -> NDArray:
    """The upright picture in an image file, (h, w) or RGB (h, w, 3), in the levels of `as_grey`.

    Alpha is dropped. A colour picture need not be contiguous.
    """
    try:
        read = _READERS.get(data[:2])
        if read is None or (read is _tiff and name.lower().endswith(_CAMERA_RAW_ENDINGS)):
            raise InputError(_not_read(data, name) or f"not a {FORMATS} image")
        samples, orientation = read(data)
        picture = samples if samples.ndim == 2 and samples.dtype == np.uint8 else _levels(samples)
        return upright(picture, orientation) if orientation else picture
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # the libraries raise many kinds for a damaged file
        cause = error if isinstance(error, InputError) else _not_read(data, name)
        raise InputError(f"{name}: {cause or DAMAGED + ', or has an unsupported pixel type'}") from None


def to_grey(picture: NDArray) -> NDArray:
    """The grey image (h, w) of a picture from `decode_colour`: 0.299 R + 0.587 G + 0.114 B."""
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


def _levels(samples: NDArray) -> NDArray:
    if samples.ndim == 2 or samples.shape[2] < 3:
        return as_grey(samples if samples.ndim == 2 else samples[..., 0])
    if samples.dtype == np.uint8 and samples.shape[2] <= 4:
        return samples if samples.shape[2] == 3 else cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB)
    # Levels before mixing, so that a colour picture scaled to 16 bits rounds as its 8-bit form does.
    height, width, _ = samples.shape
    order = -1 if samples.strides[2] < 0 else 1  # as they lie in memory, which saves a slow copy
    return as_grey(samples[..., :3][..., ::order].reshape(height, -1)).reshape(height, width, 3)[..., ::order]


def _not_read(data: bytes, name: str) -> str | None:
    if not data:
        return "the file is empty"
    by_content = (kind for kind, (_, start) in _UNREAD.items() if start and re.match(start, data, re.DOTALL))
    kind = next(by_content, None) or _FORMAT_OF_ENDING.get(name.rpartition(".")[2].lower())
    return kind and f"{kind} images are not read; convert it to PNG"


def _by_opencv(data: bytes) -> Stored:
    """For a file known to be whole: OpenCV prints its complaints about any other."""
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), _AS_STORED)
    if samples is None:
        raise InputError(DAMAGED)
    return samples if samples.ndim == 2 else samples[..., 2::-1], None


def _bmp(data: bytes) -> Stored:
    # Unpacked here, since Pillow takes six times as long over this header as OpenCV over a whole ROI.
    start, header, width, height, bits, compression, packed = _BMP_HEADER.unpack_from(data)
    if header == 12 or (header > 40 and bits == 16 and compression):  # the oldest header; masks that OpenCV misses
        from PIL.BmpImagePlugin import BmpImageFile

        image = BmpImageFile(io.BytesIO(data))
        check_size(*image.size)
        return np.array(image.convert("RGB")), None
    check_size(abs(width), abs(height))
    if start + (packed if compression in (1, 2) else (width * bits + 31) // 32 * 4 * abs(height)) > len(data):
        raise InputError(DAMAGED)
    return _by_opencv(data)


def _pnm(data: bytes) -> Stored:
    from PIL.PpmImagePlugin import PpmImageFile

    header = PpmImageFile(io.BytesIO(data))
    check_size(*header.size)
    reader, _, start, options = header.tile[0]
    values, found = header.width * header.height * len(header.getbands()), len(data) - start
    if data[:2] == b"P4":
        values = (header.width + 7) // 8 * header.height
    elif data[:2] in (b"P2", b"P3"):
        digits = np.frombuffer(data, np.uint8, offset=start - 1) >= ord("0")
        found = int(np.count_nonzero(digits[1:] > digits[:-1]))
    elif header.mode == "I" or (reader == "ppm" and options[-1] > 255):  # type: ignore[index, operator]
        values *= 2
    if found < values:
        raise InputError(DAMAGED)
    return _by_opencv(data)  # Pillow would rescale to the stated maximum, and cut colour to 8 bits


def _png(data: bytes) -> Stored:
    import imagecodecs
    from PIL.PngImagePlugin import PngStream

    # Chunk by chunk: Pillow's image class refuses flawed metadata, and misses EXIF that follows the pixels.
    stream = io.BytesIO(data)
    stream.seek(8)
    chunks, exif = PngStream(stream), None
    kind, start, length = chunks.read()
    chunks.chunk_IHDR(start, length)
    check_size(*chunks.im_size)
    while kind != b"IEND":
        stream.seek(start + length + 4)
        kind, start, length = chunks.read()
        if kind == b"eXIf":
            exif = data[start : start + length]
    return imagecodecs.png_decode(data), exif_orientation(exif)


def _webp(data: bytes) -> Stored:
    import imagecodecs
    from PIL.WebPImagePlugin import WebPImageFile

    header = WebPImageFile(io.BytesIO(data))
    check_size(*header.size)
    return imagecodecs.webp_decode(data, index=0), exif_orientation(header.info.get("exif"))


def _jpeg(data: bytes) -> Stored:
    from fastlbp.captures.decoding.jpeg import read_jpeg

    return read_jpeg(data)


def _tiff(data: bytes) -> Stored:
    from fastlbp.captures.decoding.tiff import read_tiff

    return read_tiff(data)


_READERS: dict[bytes, Callable[[bytes], Stored]] = {
    b"BM": _bmp,
    b"\x89P": _png,
    b"\xff\xd8": _jpeg,
    b"RI": _webp,
    **dict.fromkeys([b"II", b"MM"], _tiff),
    **dict.fromkeys([b"P1", b"P2", b"P3", b"P4", b"P5", b"P6"], _pnm),
}
