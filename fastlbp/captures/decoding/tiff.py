"""TIFF files. libtiff unpacks the samples of the first page, and its tags say what they mean."""

from typing import Any

import cv2
import numpy as np
from imagecodecs import tiff_decode
from numpy.typing import NDArray
from PIL import TiffImagePlugin as tag

from fastlbp.captures.decoding.header import ORIENTATION, check_size, first_directory, mirrored
from fastlbp.errors import InputError

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)
_SUBFILE_TYPE, _DEPTH, _DNG_VERSION = 254, 32997, 50706
_JPEG = (6, 7)  # the old compression and the new
_UNREAD = {33003: "JPEG 2000", 33005: "JPEG 2000", 34712: "JPEG 2000", 34933: "PNG", 50002: "JPEG XL", 52546: "JPEG XL"}


def read_tiff(data: bytes) -> tuple[NDArray, Any]:
    tags = first_directory(data)
    _check(tags)
    kind, orientation = tags.get(tag.PHOTOMETRIC_INTERPRETATION, _BLACK_IS_ZERO), tags.get(ORIENTATION)
    if kind > _PALETTE or tags.get(tag.COMPRESSION) in _JPEG:
        # libtiff turns CMYK, YCbCr and Lab into RGB. It then mirrors too, but never transposes, so that is undone.
        return mirrored(tiff_decode(data, asrgb=kind > _PALETTE), orientation), orientation

    samples = tiff_decode(data)
    if samples.ndim == 3:
        planar = tags.get(tag.PLANAR_CONFIGURATION) == 2
        if kind != _RGB:
            samples = samples[0] if planar else samples[..., 0]
        elif planar:
            samples = cv2.merge(list(samples[:3])) if samples.dtype == np.uint8 else np.dstack(list(samples[:3]))
    if kind == _PALETTE:
        return _colours(samples, tags[tag.COLORMAP]), orientation
    return _full_range(samples, tags.get(tag.BITSPERSAMPLE, (1,))[0], kind == _WHITE_IS_ZERO), orientation


def _check(tags: Any) -> None:
    channels = tags.get(tag.SAMPLESPERPIXEL, 1)
    width, height = tags[tag.IMAGEWIDTH], tags[tag.IMAGELENGTH]
    check_size(width, height)
    check_size(width, height * channels // 4)
    if tag.TILEWIDTH in tags:
        check_size(tags[tag.TILEWIDTH], tags[tag.TILELENGTH])
    if tags.get(_DEPTH, 1) != 1:
        raise InputError("the TIFF holds a volume, not a picture")
    if _DNG_VERSION in tags or (tags.get(_SUBFILE_TYPE, 0) & 1 and (tags.next or tag.SUBIFD in tags)):
        raise InputError("the first page is only a preview, as in a camera raw file; convert it to PNG")
    if compression := _UNREAD.get(tags.get(tag.COMPRESSION)):
        raise InputError(f"a TIFF with {compression} compression is not read; convert it to PNG")


def _colours(indices: NDArray, colormap: tuple[int, ...]) -> NDArray:
    palette = np.array(colormap, np.uint16).reshape(3, -1)
    palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)  # some programs write 8-bit entries
    tables = palette[:1] if (palette == palette[0]).all() else palette
    return cv2.merge([cv2.LUT(indices, table) if len(table) == 256 else table.take(indices) for table in tables])


def _full_range(samples: NDArray, bits: int, white_is_zero: bool) -> NDArray:
    """Samples of any depth as those of 8 or 16 bits, or as floats, with black at zero."""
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
