"""MediaPipe's two hand networks: where their files come from, and how they are run.

LiteRT runs them. OpenCV can too, but it takes five times as long, and before 5.1 its points are wrong.
"""

import hashlib
import logging
import os
import threading
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

ADDRESS = "https://storage.googleapis.com/mediapipe-assets/"
_WHEEL = "mediapipe==0.10.21"  # holds the same two files
_TIMEOUT = 20  # seconds without an answer

log = logging.getLogger("fastlbp")


class Network(NamedTuple):
    """A TFLite file, which takes a square RGB image."""

    file: str
    sha256: str
    side: int


DETECTOR = Network(
    "palm_detection_full.tflite",
    "1b14e9422c6ad006cde6581a46c8b90dd573c07ab7f3934b5589e7cea3f89a54",
    side=192,
)
LANDMARKER = Network(
    "hand_landmark_full.tflite",
    "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3",
    side=224,
)
NETWORKS = (DETECTOR, LANDMARKER)

_loading = threading.Lock()
_idle: dict[Network, SimpleQueue] = {network: SimpleQueue() for network in NETWORKS}  # a copy serves one thread


def run(network: Network, image: NDArray) -> list[NDArray[np.float32]]:
    """The network's outputs for an 8-bit RGB image of its size. This uses one core, and releases the GIL."""
    content = content_of(network)
    try:
        interpreter = _idle[network].get_nowait()
    except Empty:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None] * np.float32(1 / 255))
    interpreter.invoke()
    outputs = [interpreter.get_tensor(output["index"])[0] for output in interpreter.get_output_details()]
    _idle[network].put(interpreter)
    return outputs


# The errors below are kinds of OSError. An InputError would be taken for the fault of one image, which may be skipped.


def content_of(network: Network) -> bytes:
    """The network's file, which is read and checked once in a process."""
    with _loading:  # the other threads wait for one download
        return _contents(os.environ.get("FASTLBP_MODELS"))[network.file]


@cache
def _contents(chosen_folder: str | None) -> dict[str, bytes]:
    """Both files, from the folder that the user has chosen, or else from the user's cache."""
    folder = Path(chosen_folder).expanduser() if chosen_folder else _downloaded()
    for network in NETWORKS:
        if not _is_whole(network, folder):
            fault = "is damaged, or is another version" if (folder / network.file).exists() else "is missing"
            raise OSError(f"{folder / network.file} {fault}. FASTLBP_MODELS names that folder. {_by_hand(folder)}")
    return {network.file: (folder / network.file).read_bytes() for network in NETWORKS}


def _is_whole(network: Network, folder: Path) -> bool:
    path = folder / network.file
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == network.sha256


def _cache_folder() -> Path:
    return platformdirs.user_cache_path("fastlbp", appauthor=False) / "models"


def _downloaded() -> Path:
    """The folder in the user's cache, after any file that is missing or damaged there has been downloaded."""
    folder = _cache_folder()
    if not (missing := [network for network in NETWORKS if not _is_whole(network, folder)]):
        return folder
    import pooch

    log.warning(
        "Finding hands in photographs needs two networks of Google's MediaPipe (8 MB, Apache License 2.0). "
        "Downloading %s from %s to %s. This is done once.",
        " and ".join(network.file for network in missing),
        ADDRESS,
        folder,
    )
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT)
    for network in missing:
        try:
            pooch.retrieve(ADDRESS + network.file, network.sha256, network.file, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            cause = "what arrived has the wrong digest" if isinstance(error, ValueError) else type(error).__name__
            raise OSError(f"{ADDRESS}{network.file} could not be downloaded ({cause}). {_by_hand(folder)}") from error
    return folder


def _by_hand(folder: Path) -> str:
    return (
        "These two commands take both networks from MediaPipe's wheel:\n"
        f"  pip download --no-deps --python-version 3.11 --platform manylinux_2_28_x86_64 {_WHEEL}\n"
        f'  unzip -jo "mediapipe-*.whl" "*/{DETECTOR.file}" "*/{LANDMARKER.file}" -d "{folder}"'
    )
