"""Turns image files into upright pictures, and says why a file cannot be read.

Pillow reads the headers. The pixels come from the library that reads every form of a format rightly and quickly:

- OpenCV reads BMP and PGM/PPM.
- imagecodecs reads PNG, WebP and TIFF. Pillow and OpenCV refuse or misread many TIFFs of more than 8 bits.
- simplejpeg reads JPEG. The other libraries fill the damaged part of a JPEG with grey and report no error.

Each library is imported when it is first needed.
"""

import io
import logging
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.grey import picture_levels, to_grey
from fastlbp.errors import InputError

FORMATS = "BMP, PNG, TIFF, PGM/PPM, JPEG or WebP"
_MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
_DAMAGED = "the image is damaged or cut short"

_READ_ENDINGS = "bmp dib png tif tiff btf pbm pgm ppm pnm jpg jpeg jpe jfif jif mpo webp"
# Files of other formats are listed too, so that they are refused by name and are not left out in silence.
_RAW_ENDINGS = "3fr arw cr2 cr3 crw dng erf iiq kdc mrw nef nrw orf pef raf rw2 rwl sr2 srf srw x3f"
_OTHER_ENDINGS = (
    "avif dcm dicom exr gif heic heif hif j2c j2k jls jp2 jpc jpf jpx jxl jxr pam pcx pfm psd qoi ras tga wdp wsq"
)
_UNREAD_BY_ENDING = {ending: ending.upper() for ending in _OTHER_ENDINGS.split()}
_UNREAD_BY_ENDING |= dict.fromkeys(["raw", *_RAW_ENDINGS.split()], "raw")
_UNREAD_BY_START = {
    rb"....ftypavi": "AVIF",
    rb"....ftyp(hei|hev|mif1|msf1)": "HEIC",
    rb"GIF8": "GIF",
    rb"....jP  |\xff\x4f\xff\x51": "JPEG 2000",
    rb"....JXL |\xff\x0a": "JPEG XL",
    rb"II\xbc": "JPEG XR",
    rb".{128}DICM": "DICOM",
    rb"\xff\xa0": "WSQ",
    rb"8BPS": "Photoshop",
    rb"P7\s": "PAM",
    rb"P[fF]\s": "PFM",
}
EXTENSIONS = frozenset({*_READ_ENDINGS.split(), *_UNREAD_BY_ENDING})

_ORIENTATION = 274  # the same tag in TIFF and EXIF
_TRANSPOSED = (5, 6, 7, 8)
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # OpenCV's code for each orientation

Stored = tuple[NDArray, Any]  # samples, shaped (h, w) or (h, w, channels) in RGB order, and their EXIF orientation


def decode(data: bytes, name: str) -> NDArray:
    """Decode a file into an upright grey image (h, w), with the levels of `as_grey`. Errors start with `name`."""
    return to_grey(decode_colour(data, name))


def decode_colour(data: bytes, name: str) -> NDArray:
    """Decode a file into an upright picture, which is grey (h, w) or RGB (h, w, 3) and need not be contiguous."""
    read, ending = _READERS.get(data[:2]), name.rpartition(".")[2].lower()
    try:
        if read is None or (read is _tiff and ending in _RAW_ENDINGS.split()):  # many raw files are TIFFs inside
            raise InputError(_unread_format(data, ending) or f"not a {FORMATS} image")
        samples, orientation = read(data)
        picture = samples if samples.ndim == 2 and samples.dtype == np.uint8 else picture_levels(samples)
        picture = cv2.transpose(picture) if orientation in _TRANSPOSED else picture
        return cv2.flip(picture, _FLIPS[orientation]) if orientation in _FLIPS else picture
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # the libraries raise many kinds of error for a damaged file
        from PIL.Image import DecompressionBombError

        cause = error if isinstance(error, InputError | DecompressionBombError) else _unread_format(data, ending)
        raise InputError(f"{name}: {cause or _DAMAGED + ', or has an unsupported pixel type'}") from None


def _unread_format(data: bytes, ending: str) -> str | None:
    """Give the reason for refusing a file that is empty, or whose format is known but is not read."""
    if not data:
        return "the file is empty"
    by_start = (kind for start, kind in _UNREAD_BY_START.items() if re.match(start, data, re.DOTALL))
    kind = next(by_start, _UNREAD_BY_ENDING.get(ending))
    return kind and f"{kind} images are not read; convert it to PNG"


def _check_size(width: int, height: int) -> None:
    if width * height > _MAX_PIXELS:
        raise InputError(f"{width}×{height} is past the limit of {_MAX_PIXELS:,} pixels")


class _WholeReads(io.BytesIO):
    """This raises an error on a short read. Pillow would only warn, and one thread alone cannot silence a warning."""

    def read(self, size: Any = -1) -> bytes:
        if len(chunk := super().read(size)) < size:
            raise EOFError
        return chunk


def _first_directory(tiff: bytes) -> Any:
    """Read the tags of a TIFF's first page, or of an EXIF block, as far as they can be read."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    # Pillow knows a BigTIFF only by its little-endian mark, so the byte order is given separately.
    header = b"II+\0" + tiff[4:16] if b"+" in tiff[2:4] else tiff[:8]
    tags, stream = ImageFileDirectory_v2(header, prefix=tiff[:2]), _WholeReads(tiff)
    stream.seek(tags.next)
    tags.next = 0
    with suppress(EOFError):
        tags.load(stream)
    return tags


def _exif_orientation(exif: bytes | None) -> Any:
    if exif:
        with suppress(Exception):  # broken EXIF is common, and does not affect the pixels
            return _first_directory(exif.removeprefix(b"Exif\0\0")).get(_ORIENTATION)
    return None


# BMP, PGM/PPM, PNG and WebP

_LONGEST_BMP_HEADER, _LONGEST_BMP_PALETTE = 138, 1024
# libpng logs remarks on colour profiles and interlacing. They are dropped for our files, but not for the host's own.
_reading_png: ContextVar[bool] = ContextVar("reading_png", default=False)
logging.getLogger("imagecodecs").addFilter(lambda record: not _reading_png.get())


def _by_opencv(data: bytes, is_whole: bool) -> Stored:
    if not is_whole:  # OpenCV would print a complaint of its own
        raise InputError(_DAMAGED)
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if samples is None:
        raise InputError(_DAMAGED)
    return samples if samples.ndim == 2 else samples[..., 2::-1], None


def _open_bmp(data: bytes) -> Any:
    from PIL.BmpImagePlugin import BmpImageFile

    return BmpImageFile(io.BytesIO(data))


# The files of a database share one header, and Pillow takes longer to read it than OpenCV takes to read an ROI.
@lru_cache(maxsize=16)
def _bmp_header(head: bytes) -> Any:
    return _open_bmp(head + bytes(_LONGEST_BMP_PALETTE))  # Pillow needs a whole palette, but OpenCV reads the real one


def _bmp(data: bytes) -> Stored:
    header = _bmp_header(data[:_LONGEST_BMP_HEADER])
    _check_size(*header.size)
    coding, _, start, (pixel_type, row_bytes, _) = header.tile[0]
    if coding == "raw":
        whole = start + row_bytes * header.height <= len(data)
    else:  # run-length coding ends with the mark for the end of the picture, or at least of a row
        whole = data.rfind(b"\0\1", start) >= 0 or data.endswith(b"\0\0")
    if whole and pixel_type in ("BGR;15", "BGR;16") and header.info["compression"]:
        return np.array(_open_bmp(data)), None  # OpenCV does not always find the bit masks of these
    return _by_opencv(data, whole)


def _pnm(data: bytes) -> Stored:
    from PIL.PpmImagePlugin import PpmImageFile

    header = PpmImageFile(io.BytesIO(data))
    _check_size(*header.size)
    reader, _, start, options = header.tile[0]
    values, present = header.width * header.height * len(header.getbands()), len(data) - start
    if data[:2] == b"P4":  # eight pixels in a byte
        values = (header.width + 7) // 8 * header.height
    elif data[:2] in (b"P2", b"P3"):  # numbers written as text
        digits = np.frombuffer(data, np.uint8, offset=start - 1) >= ord("0")
        present = int(np.count_nonzero(digits[1:] > digits[:-1]))
    elif header.mode == "I" or (reader == "ppm" and options[-1] > 255):  # type: ignore[index, operator]
        values *= 2  # 16 bits
    return _by_opencv(data, present >= values)  # Pillow would rescale to the stated maximum, and cut colour to 8 bits


def _png(data: bytes) -> Stored:
    import imagecodecs
    from PIL.PngImagePlugin import PngStream

    # The chunks are read one by one, because Pillow's image class refuses flawed metadata
    # and misses EXIF that follows the pixels.
    stream = io.BytesIO(data)
    stream.seek(8)
    chunks, exif = PngStream(stream), None
    kind, start, length = chunks.read()
    chunks.chunk_IHDR(start, length)
    _check_size(*chunks.im_size)
    while kind != b"IEND":
        stream.seek(start + length + 4)
        kind, start, length = chunks.read()
        if kind == b"eXIf":
            exif = data[start : start + length]
    token = _reading_png.set(True)
    try:
        return imagecodecs.png_decode(data), _exif_orientation(exif)
    finally:
        _reading_png.reset(token)


def _webp(data: bytes) -> Stored:
    import imagecodecs
    from PIL.WebPImagePlugin import WebPImageFile

    header = WebPImageFile(io.BytesIO(data))
    _check_size(*header.size)
    return imagecodecs.webp_decode(data, index=0), _exif_orientation(header.info.get("exif"))


# JPEG. Strict decoding notices damage, but it also refuses the harmless errors that cameras make in the header, and
# the padding that they put after a run of coded pixels. So a refused file is tried again without those.

_COLOUR_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
_END = b"\xff\xd9"
_EVERY_COEFFICIENT = bytes([0, 63, 0])  # how the header of a baseline scan ends
_SCAN = re.compile(rb"\xff\xda\x00(?:\x08\x01.{2}|\x0a\x02.{4}|\x0c\x03.{6}|\x0e\x04.{8})(...)", re.DOTALL)
_AFTER_PIXELS = re.compile(rb"(\xff[\xd0-\xd7\xd9\xda\xc4])")  # the markers that can follow a run of coded pixels
_SEGMENT = re.compile(rb"\xff[^\x00\xff](..)", re.DOTALL)
_FRAME = re.compile(rb"\xff[\xc0-\xc3\xc5-\xc7\xc9-\xcb\xcd-\xcf]...(..)(..)", re.DOTALL)  # its height and width
_FEW_RUNS = 3  # this many runs may look padded by chance
_MOST_CODED_BYTES = 2  # this many of the bytes that look like padding may really be coded pixels


def _jpeg(data: bytes) -> Stored:
    from PIL.JpegImagePlugin import JpegImageFile
    from simplejpeg import decode_jpeg

    stream = io.BytesIO(data)
    if frame := next(filter(None, (_FRAME.match(data, start) for start, _ in _segments(data))), None):
        _check_size(int.from_bytes(frame[2]), int.from_bytes(frame[1]))
        # Pillow's limit is below a large phone photograph, and only the host may change it. So it is shown one pixel.
        stream.getbuffer()[frame.start(1) : frame.end(2)] = struct.pack(">HH", 1, 1)
    header = JpegImageFile(stream)
    first_scan = stream.tell()
    _check_size(*header.size)
    if "progressive" in header.info and not _has_every_scan(data, header.layers, first_scan):
        raise InputError(_DAMAGED)
    try:
        samples = decode_jpeg(data, _COLOUR_SPACES[header.mode], strict=True)
    except ValueError:
        samples = _irregular_jpeg(data, first_scan, header)
    if header.mode == "CMYK":  # stored inverted, as Adobe's programs do
        *inks, black = cv2.split(samples)
        samples = cv2.merge([black - (np.multiply(~ink, black, dtype=np.uint16) >> 8).astype(np.uint8) for ink in inks])
    return samples, _exif_orientation(header.info.get("exif"))


def _segments(data: bytes) -> Iterator[tuple[int, int]]:
    """Give the start and end of each segment. Pillow skips stray bytes too, but does not say where they are."""
    end = 2
    while segment := _SEGMENT.search(data, end):
        end = segment.start(1) + max(int.from_bytes(segment[1]), 2)
        yield segment.start(), end


def _has_every_scan(data: bytes, channels: int, first_scan: int) -> bool:
    """Count the finished coefficients. A progressive file that ends between two scans gives no error, only blur."""
    finished = 0
    for scan in _SCAN.finditer(data, data.rfind(b"\xff\xda", 0, first_scan), data.find(_END, first_scan)):
        first, last, precision = scan[1]
        if precision & 15 == 0:
            finished += scan[0][4] * (last - first + 1)
    return finished >= 64 * channels


def _mended_header(head: bytes, header: Any) -> bytes:
    """Give the segments before the first scan, without stray bytes between them or the errors that cameras make."""
    if header.info.get("jfif_version", (1,))[0] != 1:
        head = re.sub(rb"JFIF\0.", b"JFIF\0\1", head, count=1, flags=re.DOTALL)
    mended = head[:2]
    for start, end in _segments(head):
        if not (head.startswith(b"Adobe", start + 4) and header.info.get("adobe_transform", 0) > 2):
            mended += head[start:end]
    return mended if "progressive" in header.info else mended[:-3] + _EVERY_COEFFICIENT


def _irregular_jpeg(data: bytes, first_scan: int, header: Any) -> NDArray:
    """Decode a JPEG strictly, with each guess of where its padding is, until one passes."""
    from simplejpeg import decode_jpeg, decode_jpeg_header

    head, scans = _mended_header(data[:first_scan], header), data[first_scan:]
    try:
        decode_jpeg_header(head + scans)
    except (ValueError, KeyError):  # a rare chroma subsampling
        return _by_pillow(data)
    parts = _AFTER_PIXELS.split(scans[: scans.index(_END)])  # runs of coded pixels, with markers between them
    padded = [place for place in range(0, len(parts), 2) if _is_padded(parts[place])]
    for places, kept in [((), 0), *product([{len(parts) - 1}, set(padded)], range(_MOST_CODED_BYTES + 1))]:
        coded = b"".join(_unpadded(part, kept) if place in places else part for place, part in enumerate(parts))
        with suppress(ValueError):
            return decode_jpeg(head + coded + _END, _COLOUR_SPACES[header.mode], strict=True)
    if len(padded) > max(len(parts) // 4, _FEW_RUNS):  # there are too many combinations to try
        return _by_pillow(data)
    raise InputError(_DAMAGED)


def _by_pillow(data: bytes) -> NDArray:
    """This is the last resort: Pillow refuses a JPEG that is cut short, but it reports no other damage."""
    from PIL.JpegImagePlugin import JpegImageFile

    image = JpegImageFile(io.BytesIO(data))
    return 255 - np.array(image) if image.mode == "CMYK" else np.array(image)


def _is_padded(coded: bytes) -> bool:
    """Cameras pad with zeros or with one repeated byte."""
    return coded.endswith((b"\0", coded[-1:] * (_MOST_CODED_BYTES + 1))) and not coded.endswith(b"\xff\0")


def _unpadded(coded: bytes, kept: int) -> bytes:
    """Remove the repeated byte at the end, except for `kept` copies. A zero after 0xFF is always part of the code."""
    start = coded.rstrip(coded[-1:])
    return coded[: len(start) + start.endswith(b"\xff") + kept]


# TIFF

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_SUBFILE_TYPE, _DEPTH, _DNG_VERSION = 254, 32997, 50706
_JPEG = (6, 7)  # the old compression and the new
_UNREAD = {33003: "JPEG 2000", 33005: "JPEG 2000", 34712: "JPEG 2000", 34933: "PNG", 50002: "JPEG XL", 52546: "JPEG XL"}
_INTEGER_CODES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}  # the code in `struct` for each type of tag


def _tiff(data: bytes) -> Stored:
    """libtiff unpacks the samples of the first page, and the tags say what they mean."""
    from imagecodecs import tiff_decode
    from PIL import TiffImagePlugin as tag

    tags = _first_directory(data)
    _check_tiff(tags)
    kind, orientation = tags.get(tag.PHOTOMETRIC_INTERPRETATION, _BLACK_IS_ZERO), tags.get(_ORIENTATION)
    planar, jpeg = tags.get(tag.PLANAR_CONFIGURATION) == 2, tags.get(tag.COMPRESSION) in _JPEG
    data = _marked_upright(data, tags)
    if jpeg and (planar or kind not in (_BLACK_IS_ZERO, _RGB, _YCBCR)):
        # Some versions of imagecodecs convert these to RGB and others do not, and the result does not show which.
        return np.array(tag.TiffImageFile(io.BytesIO(data)).convert("RGB")), orientation
    if jpeg or kind > _PALETTE:  # libtiff turns CMYK, YCbCr and Lab into RGB
        return tiff_decode(data, asrgb=kind > _PALETTE), orientation

    samples = tiff_decode(data)
    if samples.ndim == 3:
        if kind != _RGB:
            samples = samples[0] if planar else samples[..., 0]
        elif planar:
            samples = cv2.merge(list(samples[:3])) if samples.dtype == np.uint8 else np.dstack(list(samples[:3]))
    if kind == _PALETTE:
        return _palette_colours(samples, tags[tag.COLORMAP]), orientation
    return _full_range(samples, tags.get(tag.BITSPERSAMPLE, (1,))[0], kind == _WHITE_IS_ZERO), orientation


def _marked_upright(data: bytes, tags: Any) -> bytes:
    """Set the file's orientation to 1, because each library and version obeys that tag in its own way."""
    if tags.get(_ORIENTATION, 1) == 1 or (kind := tags.tagtype[_ORIENTATION]) not in _INTEGER_CODES:
        return data
    order, count = "<" if data.startswith(b"II") else ">", "Q" if b"+" in data[2:4] else "I"
    entry = struct.Struct(f"{order}HH{count}{_INTEGER_CODES[kind]}")
    return data.replace(entry.pack(_ORIENTATION, kind, 1, tags[_ORIENTATION]), entry.pack(_ORIENTATION, kind, 1, 1))


def _check_tiff(tags: Any) -> None:
    from PIL import TiffImagePlugin as tag

    channels = tags.get(tag.SAMPLESPERPIXEL, 1)
    width, height = tags[tag.IMAGEWIDTH], tags[tag.IMAGELENGTH]
    _check_size(width, height)
    _check_size(width, height * channels // 4)  # a picture of many channels takes as much memory as a larger one
    if tag.TILEWIDTH in tags:
        _check_size(tags[tag.TILEWIDTH], tags[tag.TILELENGTH])
    if tags.get(_DEPTH, 1) != 1:
        raise InputError("the TIFF holds a volume, not a picture")
    if _DNG_VERSION in tags or (tags.get(_SUBFILE_TYPE, 0) & 1 and (tags.next or tag.SUBIFD in tags)):
        raise InputError("the first page is only a preview, as in a camera raw file; convert it to PNG")
    if compression := _UNREAD.get(tags.get(tag.COMPRESSION)):
        raise InputError(f"a TIFF with {compression} compression is not read; convert it to PNG")


def _palette_colours(indices: NDArray, colormap: tuple[int, ...]) -> NDArray:
    palette = np.array(colormap, np.uint16).reshape(3, -1)
    palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)  # some programs write 8-bit entries
    tables = palette[:1] if (palette == palette[0]).all() else palette
    return cv2.merge([cv2.LUT(indices, table) if len(table) == 256 else table.take(indices) for table in tables])


def _full_range(samples: NDArray, bits: int, white_is_zero: bool) -> NDArray:
    """Scale samples of any depth to 8 or 16 bits, or to floats, with black at zero."""
    if samples.dtype.kind == "f":
        if white_is_zero:
            top = samples.max()
            return (1 if top <= 1 else max(top, 255)) - samples
        return samples
    if samples.dtype.kind == "i" and samples.min() < 0:  # the range starts at the most negative number
        samples = samples.view(f"u{samples.itemsize}") ^ (1 << bits - 1)
    if bits < 8:
        samples, bits = samples.view(np.uint8) * np.uint8(255 // (2**bits - 1)), 8
    if white_is_zero:
        samples = (2**bits - 1) - samples.view(f"u{samples.itemsize}")
    if 8 < bits < 16:
        return samples << 16 - bits
    if bits > 16 and samples.max() > 65535:
        return samples / ((2**bits - 1) / 255)
    return samples


# The first two bytes of a file choose its reader.
_READERS = {
    b"BM": _bmp,
    b"\x89P": _png,
    b"\xff\xd8": _jpeg,
    b"RI": _webp,
    **dict.fromkeys([b"II", b"MM"], _tiff),
    **dict.fromkeys([b"P1", b"P2", b"P3", b"P4", b"P5", b"P6"], _pnm),
}
