import numpy as np
import pytest

from fastlbp import FeatureSet
from fastlbp.experiments.databases import load_databases
from fastlbp.store.reader import Reader

SAMPLES = [(hand, shot) for hand in range(3) for shot in range(4)]


def band(form, samples):
    """Each row holds its own hand and shot."""
    names = [form.format(hand=hand, shot=shot) for hand, shot in samples]
    labels = np.array([f"h{hand}" for hand, _ in samples])
    return FeatureSet({None: np.array(samples)}, names, labels, None, None, np.arange(len(samples)), "made up")


def joined(*bands):
    return [part.data.features[None][:].tolist() for part in load_databases(Reader(), bands, None, None, [{}]).parts]


@pytest.mark.parametrize(
    ("red", "infrared"),
    [
        ("red/{hand}_{shot}.png", "nir\\00{hand}-0{shot}.BMP"),
        ("{hand}_630_{shot}.png", "{hand}_850_{shot}.png"),
        ("{hand}/{shot}/red.png", "{hand}/{shot}/nir.png"),
    ],
)
def test_a_missing_image_does_not_shift_the_others(red, infrared):
    fewer = SAMPLES[:1] + SAMPLES[2:]
    assert joined(band(red, SAMPLES), band(infrared, fewer[::-1])) == [list(map(list, fewer))] * 2


def test_names_that_differ_are_joined_in_sorted_order():
    first, second = joined(band("{hand}_{shot}.png", SAMPLES), band("scan9{hand}{shot}.png", SAMPLES[::-1]))
    assert first == second == list(map(list, SAMPLES))
