"""Truncated and bit-flipped files: the right answer or a clear error, and nothing else."""

import numpy as np
import pytest

from fastlbp import LOBP, InputError, extract, load_dataset, open_features
from fastlbp.store.cache import CacheFolder
from tests.cli.running import refusal
from tests.store.test_feature_file import FORMAT_1


def flipped(content, place, bit=0):
    changed = bytearray(content)
    changed[place] ^= 1 << bit
    return bytes(changed)


def damaged(content, cuts, flips):
    rng = np.random.default_rng(0)
    yield from (content[:size] for size in np.linspace(0, len(content) - 1, cuts, dtype=int))
    filled = np.flatnonzero(np.frombuffer(content, np.uint8))
    # HDF5's own structures lie mostly at the two ends.
    for places in (filled, filled[:1500], filled[-800:]):
        yield from (flipped(content, place, int(rng.integers(8))) for place in rng.choice(places, flips // 3))


def everything(path):
    found = open_features(path)
    features = [(method, rows.dtype, rows.shape, rows[:].tobytes()) for method, rows in found.features.items()]
    arrays = [None if array is None else array.tolist() for array in (found.labels, found.sessions, found.sides)]
    return features, arrays, found.digests.tolist(), found.names, found.layout, found.roi, found.preset, found.skipped


def test_a_damaged_feature_file_is_never_misread(tmp_path):
    right, refused = everything(FORMAT_1), 0
    for number, content in enumerate(damaged(FORMAT_1.read_bytes(), 20, 450)):
        (path := tmp_path / f"{number}.h5").write_bytes(content)
        try:
            assert everything(path) == right
        except InputError as error:
            assert path.name in str(error)
            refused += 1
    assert refused > 400


@pytest.mark.parametrize("text", [b"00002", b"sessions", b"sigma", b"bocv", b"more"])
def test_a_flipped_label_name_or_parameter_is_noticed(tmp_path, text):
    content = FORMAT_1.read_bytes()
    (tmp_path / "f.h5").write_bytes(flipped(content, content.rindex(text) + 3))
    assert "damaged" in refusal("verify", tmp_path / "f.h5")


def test_a_damaged_cache_is_computed_again(palm_folder):
    data, method = load_dataset(palm_folder, size=32).subset(range(6)), LOBP()
    right = extract(data, method)
    (shard,) = CacheFolder().files()
    recomputed = 0
    for content in damaged(shard.read_bytes(), 10, 120):
        CacheFolder().clear()
        shard.write_bytes(content)
        found = extract(data, method)
        np.testing.assert_array_equal(found.features[method], right.features[method])
        assert found.digest() == right.digest()
        recomputed += found.computed > 0
    assert recomputed > 100
    extract(data, method)  # a shard may have been dropped after some of its entries were used
    assert extract(data, method).computed == 0
