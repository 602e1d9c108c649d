"""JPEG files. Left alone, libjpeg fills missing data with grey and only warns, so its warnings are judged here."""

import io
import re
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.JpegImagePlugin import JpegImageFile
from simplejpeg import decode_jpeg

from fastlbp.captures.decoding.header import DAMAGED, check_size, exif_orientation
from fastlbp.errors import InputError

_COLOUR_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
_END = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff[^\x00\xff](..)", re.DOTALL)
_SCAN = re.compile(rb"\xff\xda\x00(?:\x08\x01.{2}|\x0a\x02.{4}|\x0c\x03.{6}|\x0e\x04.{8})(...)", re.DOTALL)
_SPARE_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_TRIES = 4
_READ_AHEAD = 16  # spare bytes that libjpeg may have fetched already, and does not count
_DAMAGE = re.compile("Corrupt|Premature|Inconsistent progression")


def read_jpeg(data: bytes) -> tuple[NDArray, Any]:
    stream = io.BytesIO(data)
    header = JpegImageFile(stream)
    first_scan = stream.tell()
    check_size(*header.size)
    if "progressive" in header.info and not _has_every_scan(data, header.layers, first_scan):
        raise InputError(DAMAGED)
    try:
        samples = decode_jpeg(data, _COLOUR_SPACES[header.mode], strict=True)
    except ValueError:
        samples = _despite_a_warning(data, header, first_scan)
    if header.mode == "CMYK":  # stored inverted, as Adobe's programs do
        *inks, black = cv2.split(samples)
        samples = cv2.merge([black - (np.multiply(~ink, black, dtype=np.uint16) >> 8).astype(np.uint8) for ink in inks])
    return samples, exif_orientation(header.info.get("exif"))


def _has_every_scan(data: bytes, channels: int, first_scan: int) -> bool:
    """A progressive file that ends between two scans is blurred, and draws no warning."""
    finished = 0
    for scan in _SCAN.finditer(data, data.rfind(b"\xff\xda", 0, first_scan), data.find(_END, first_scan)):
        first, last, precision = scan[1]
        if precision & 15 == 0:
            finished += scan[0][4] * (last - first + 1)
    return finished >= 64 * channels


def _despite_a_warning(data: bytes, header: JpegImageFile, first_scan: int) -> NDArray:
    """Only the first warning is told, and a harmless one could hide damage. So its cause is removed for another try."""
    head, scans = _tidy(data[:first_scan], header), data[first_scan:]
    for _ in range(_TRIES):
        try:
            return decode_jpeg(head + scans, _COLOUR_SPACES[header.mode], strict=True)
        except ValueError as warning:
            if not _DAMAGE.search(str(warning)):
                break
            scans = _unpadded(scans, str(warning))
    # A rare chroma subsampling that simplejpeg does not take, or padding in many places.
    samples = np.array(header)
    return 255 - samples if header.mode == "CMYK" else samples


def _tidy(head: bytes, header: JpegImageFile) -> bytes:
    """The segments before the first scan, without stray bytes between them or the slips that cameras make."""
    tidy, place = bytearray(head[:2]), 2
    while found := _SEGMENT.search(head, place):
        place = found.start(1) + max(int.from_bytes(found[1]), 2)
        segment = bytearray(head[found.start() : place])
        if segment.startswith(b"JFIF\0", 4):
            segment[9] = 1  # the version
        if not (segment.startswith(b"Adobe", 4) and segment[-1] > 2):  # an unknown colour transform
            tidy += segment
    if "progressive" not in header.info:
        tidy[-3:] = 0, 63, 0  # the one scan holds every coefficient, whatever it claims
    return bytes(tidy)


def _unpadded(scans: bytes, warning: str) -> bytes:
    """Cameras pad a scan with one repeated byte. Other spare bytes are pixels, left over after corrupt ones."""
    if spare := _SPARE_BYTES.search(warning):
        count, marker = int(spare[1]), bytes.fromhex("ff" + spare[2])
        for found in re.finditer(marker, scans[: scans.find(_END) + 2]):
            end = found.start()
            before = scans[max(end - count - _READ_AHEAD, 0) : end]
            run = len(before) - len(before.rstrip(before[-1:]))
            # A longer run was decoded in part: it stands where pixels were lost, as in an unfinished download.
            if count <= run < len(before) and (run > 2 or before[-1] == 0 or marker == _END):
                return scans[: end - count] + scans[end:]
    raise InputError(DAMAGED)
