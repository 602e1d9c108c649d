"""The images and features that the cases share: from the user's folders, or synthetic."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

import fastlbp
from fastlbp.datasets.synthetic import write_database


class Inputs:
    def __init__(self, palms: Path | None, veins: Path | None, scratch: Path, tiny: bool) -> None:
        self._folders = {"palms": palms, "veins": veins}
        self.scratch, self.tiny = scratch, tiny
        self.exit_stack = ExitStack()  # closed after each case
        self._features = {}

    def count(self, wanted: int) -> int:
        return min(wanted, 24) if self.tiny else wanted

    def synthetic(self, kind: str, identities: int, samples: int) -> Path:
        if self.tiny:
            identities, samples = 6, 2
        folder = self.scratch / f"{kind}-{identities}-{samples}"
        return folder if folder.exists() else write_database(folder, kind, identities, samples)

    def folder(self, kind: str = "palms") -> Path:
        return self._folders[kind] or self.synthetic(kind, *{"palms": (300, 10), "veins": (80, 4)}[kind])

    @cached_property
    def palms(self) -> fastlbp.Dataset:
        return fastlbp.load_dataset(self.folder())

    @cached_property
    def _regions(self) -> dict[str, np.ndarray]:
        return {kind: fastlbp.load_dataset(self.folder(kind)).images() for kind in self._folders}

    def images(self, count: int, size: int = 128, kind: str = "palms") -> np.ndarray:
        """Give this many images, repeating them if there are too few."""
        regions = self._regions[kind]
        chosen = regions[np.arange(self.count(count)) % len(regions)]
        return chosen if size == 128 else np.array([cv2.resize(image, (size, size)) for image in chosen])

    def features(self, method: fastlbp.Method, kind: str = "palms") -> np.ndarray:
        """Give the features of every image."""
        if (method, kind) not in self._features:
            self._features[method, kind] = method.transform(self._regions[kind])
        return self._features[method, kind]

    @cached_property
    def coordinates(self) -> np.ndarray:
        """200 PCA coordinates of the palms' WDOLBP counts, as float64."""
        counts = self.features(fastlbp.WDOLBP())
        training = counts[:: max(1, len(counts) // 600)]
        return fastlbp.PCA.fit(training, min(200, len(training) - 1)).transform(counts)

    @cached_property
    def embeddings(self) -> np.ndarray:
        """512 float32 values for each palm, as a network would give."""
        return np.random.default_rng(0).standard_normal((len(self.palms), 512), np.float32)
