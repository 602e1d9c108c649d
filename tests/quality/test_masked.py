"""Elastic's distance between templates with masks and weights."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlbp
from fastlbp.methods.coding import packed_cells
from tests.naive import codes, masks
from tests.samples import textures


def templates_with_masks(method, count):
    """By turns: plain, masked, light, and both. The masks differ between views."""
    random = np.random.default_rng(1)
    templates = method.transform(textures(count, 60, 76))
    cells = random.random(method.mask(templates).shape) < random.uniform(0, 0.5, (count, 1, 1, 1))
    cells[3::4] = False
    cells[3::4, ..., :4] = True  # small, but in the same place
    cells[7::8] = cells[7::8, ..., ::-1]
    cells[::2] = False
    method.packed_bits(templates)[:, :, -1] = packed_cells(cells)
    templates["weight"] = np.where(np.arange(count) % 4 < 2, 1, random.uniform(0.3, 1, count))
    return templates


@pytest.mark.parametrize(
    ("parameters", "power"),
    [({"blocks": 3}, 0.5), ({"preset": "vein", "views": 3, "blocks": 1, "orientations": 5}, 0.74)],
)
def test_masked_distance_equals_its_reference(parameters, power):
    method = fastlbp.Elastic(shift=2, **parameters)
    templates = templates_with_masks(method, 135)
    bits, cells, found = (
        method.bits(templates),
        method.mask(templates),
        fastlbp.cdist(templates, templates, method=method),
    )
    assert_allclose(found, found.T, atol=1e-7)
    for pair in ([i, j] for i in (0, 1, 2, 3, 7) for j in (1, 64, 129, 130, 131)):
        expected = masks.distance(bits[pair], cells[pair], templates["weight"][pair], method.blocks, 2, power)
        assert found[*pair] == pytest.approx(expected, abs=1e-6)


def test_a_distance_does_not_depend_on_the_other_templates():
    method = fastlbp.Elastic(shift=2)
    templates = templates_with_masks(method, 12)
    found = fastlbp.cdist(templates, templates, method=method)
    assert_allclose(fastlbp.pdist(templates, method=method), found[np.triu_indices(12, 1)], atol=1e-7)
    for rows, columns in [(slice(1, None, 2), slice(None)), (slice(0, None, 4), slice(1, None, 2))]:
        assert_allclose(fastlbp.cdist(templates[rows], templates[columns], method=method), found[rows, columns], 1e-6)


def test_all_pairs_of_many_masked_templates_are_those_of_the_square():
    method = fastlbp.Elastic(shift=1, views=1)
    templates = np.tile(templates_with_masks(method, 25), 44)
    square = fastlbp.cdist(templates, templates, method=method)
    assert_array_equal(fastlbp.pdist(templates, method=method), square[np.triu_indices(len(square), 1)])


def test_the_bits_under_a_mask_are_no_evidence():
    method = fastlbp.Elastic(shift=2)
    templates = templates_with_masks(method, 8)
    method.packed_bits(templates)[:, :, -1, :12] = 255  # so that the masks count
    flipped = templates.copy()
    method.packed_bits(flipped)[:, :, :-1] ^= method.packed_bits(flipped)[:, :, -1:]
    assert_array_equal(fastlbp.pdist(flipped, method=method), fastlbp.pdist(templates, method=method))


def test_clean_images_keep_the_plain_distance():
    method = fastlbp.Elastic()
    templates = method.transform(fastlbp.synthetic_palms(2, 1).images)
    assert not method.mask(templates).any()
    templates["weight"][0] = 1  # one clean image is enough
    expected = codes.elastic_distance(*method.bits(templates[:2]), method.blocks, method.shift)
    assert fastlbp.pdist(templates[:2], method=method)[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("covered", [False, True])
def test_a_covered_template_of_an_earlier_release_matches_new_images(covered):
    """The file has format version 2. It holds three synthetic palms, and the first had its left quarter black."""
    palms = fastlbp.synthetic_palms(4, 1)
    probes = palms.images[palms.sessions == palms.sessions[-1]]
    probes[:, :, : 32 * covered] = 0
    with fastlbp.open_features(Path(__file__).with_name("format2.h5")) as stored:
        ((method, templates),) = stored.features.items()
        assert method.mask(templates[:1]).mean() > 0.25
        matches = fastlbp.recognise(probes, stored, threshold=0.36)
        assert [match.identity for match in matches] == [*stored.labels, None]
