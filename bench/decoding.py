"""Compares `decode` with that of another checkout, format by format: python -m bench.decoding PATH"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from tabulate import tabulate

ROUNDS = 3
# Each checkout runs in a process of its own, as both are called fastlbp.
MEASURE = """
import json, pathlib, sys, timeit, zlib
from fastlbp.captures.image_files import decode

results = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    data = path.read_bytes()
    try:
        levels = zlib.crc32(decode(data, path.name))
    except ValueError:
        continue
    calls = max(1, int(0.02 / timeit.timeit(lambda: decode(data, path.name), number=1)))
    results[path.name] = min(timeit.repeat(lambda: decode(data, path.name), number=calls)) / calls * 1e6, levels
print(json.dumps(results))
"""


def sample_files() -> dict[str, bytes]:
    random, exif, files = np.random.default_rng(0), Image.Exif(), {}
    exif[0x0112] = 6
    forms = {
        "BMP": {},
        "PNG": {},
        "PPM": {},
        "TIFF": {},
        "TIFF, LZW": {"compression": "tiff_lzw"},
        "JPEG": {},
        "JPEG, progressive": {"progressive": True},
        "JPEG, turned": {"exif": exif},
        "WEBP": {},
    }
    for width, height in ((128, 128), (800, 600)):
        colour = cv2.GaussianBlur(random.integers(0, 256, (height, width, 3), np.uint8), (0, 0), 2)
        for kind, picture in (("grey", colour[..., 0]), ("colour", colour)):
            for form, options in forms.items():
                Image.fromarray(picture).save(stream := io.BytesIO(), form.partition(",")[0], **options)
                files[f"{form}, {kind} {width}x{height}"] = stream.getvalue()
            for form, ending in (("PNG", ".png"), ("TIFF", ".tif")):
                deep = cv2.imencode(ending, picture * np.uint16(251))[1]
                files[f"{form}, 16-bit {kind} {width}x{height}"] = deep.tobytes()
    return files


def measure(checkout: Path, folder: str) -> dict[str, list[float]]:
    """Microseconds and a checksum of the levels, for each file that the checkout reads."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "OPENCV_FOR_THREADS_NUM": "1"}
    return json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, folder], cwd=checkout, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    checkouts, files = (parser.parse_args().checkout.resolve(), Path(__file__).resolve().parent.parent), sample_files()
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        rounds = [[measure(checkout, folder) for checkout in checkouts] for _ in range(ROUNDS)]
    rows = []
    for name in sorted(files):
        other, own = (
            min((run[name] for run in runs if name in run), default=None) for runs in zip(*rounds, strict=True)
        )
        compared = [own[0] / other[0], "same" if own[1] == other[1] else "differ"] if own and other else [None, None]
        rows.append([name, other and other[0], own and own[0], *compared])
    print(tabulate(rows, ["File", "Other, µs", "This, µs", "Ratio", "Levels"], floatfmt=("", ".1f", ".1f", ".2f")))


if __name__ == "__main__":
    main()
