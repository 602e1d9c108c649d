"""Compiles in advance the kernels that some methods need, by using those methods on a few synthetic hands."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures import PRESETS
from fastlbp.captures.palm.frames import palm_roi
from fastlbp.captures.quality.assessment import assess
from fastlbp.captures.roi import Roi
from fastlbp.datasets.synthetic import synthetic_hands, synthetic_palms
from fastlbp.errors import InputError, one_of
from fastlbp.evaluation.identification import identify
from fastlbp.evaluation.verification import verify
from fastlbp.gallery.gallery import Gallery
from fastlbp.kernels import code_cache, copies, jit
from fastlbp.keywords import checked
from fastlbp.matching.matrix import cdist, pdist
from fastlbp.matching.screen import MOST_UNSCREENED
from fastlbp.matching.search import search
from fastlbp.methods import METHODS
from fastlbp.methods.base import Method
from fastlbp.methods.choice import Methods, chosen_methods, listed
from fastlbp.methods.elastic import Elastic

_IDENTITIES = 24  # enough for a gallery to find its threshold
_SHAPES = (1, 2, 8, 32)  # the numbers of rows at which other kernels take over


@checked
def compile(
    methods: Methods = None,
    *,
    preset: str | None = None,
    size: int = 128,
    parameters: Mapping[str, Any] | None = None,
) -> Path:
    """Compile every kernel that these methods need, so that no later call or process has to wait for that.

    Run it when you build a container, or before a service takes requests. The code suits only this kind of CPU.

    Parameters
    ----------
    methods : str, Method or a list of them, optional
        The default is every built-in method.
    preset : {"palm", "vein"}, optional
        The default is both.
    size, parameters
        The side of an ROI and the methods' parameters, as in `evaluate`.

    Returns
    -------
    Path
        The folder that keeps the code. Set NUMBA_CACHE_DIR to choose where it is.

    Examples
    --------
    >>> fastlbp.compile("lobp").is_dir()  # doctest: +SKIP
    True
    """
    presets = PRESETS if preset is None else [one_of("preset", preset, PRESETS)]
    size = Roi(size=size).size
    chosen = {
        method: kind
        for kind in reversed(presets)
        for method in chosen_methods(listed(methods) or list(METHODS), parameters or {}, kind, size)
    }
    folder = code_cache.writable_folder()
    palms = synthetic_palms(_IDENTITIES, 1, size=size)
    palm_roi(synthetic_hands(1, 1).images)
    assess(palms.images)
    copies.expand(copies.shrink(palms.images[0]), size)  # the feature cache
    jit.driver_address()
    for method, kind in chosen.items():
        _use(method, kind, palms.images, palms.labels)
    return folder


def _use(method: Method, preset: str, images: Array, labels: Array) -> None:
    method.transform(images[:1].astype(np.float32) / 2)  # as a capture of 16 bits is read
    features = method.transform(images)
    for probes, references in product(_SHAPES, repeat=2):
        cdist(features[:probes], features[:references], method=method)
    pdist(features, method=method)
    verify(features, labels, method=method, intervals=True)
    identify(features, labels, method=method)
    with suppress(InputError):  # a user's method may be unfit for a gallery, and then needs none of its kernels
        gallery = Gallery(features[:-2], labels[:-2], method=method, preset=preset, size=len(images[0]), roi="none")
        for probes in _SHAPES:
            search(features[:probes], gallery, distinct=True)
        gallery.identify(images[0], 0.01)
        gallery.enrol("new", images[-2:])
        gallery.enrol("new", images[[-1, -2, -1]], replace=True)  # three probes take another kernel than two
    if type(method) is Elastic:  # a large gallery is screened
        search(features[:2], np.resize(features, MOST_UNSCREENED + 1), method=method, exhaustive=False)
