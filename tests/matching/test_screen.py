from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastlbp
from fastlbp import Gallery, cdist, search
from fastlbp.arrays import PickedRows
from fastlbp.gallery import members
from fastlbp.gallery.match import matches_in
from fastlbp.matching import screen
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.masked import MaskedMatcher
from fastlbp.methods.coding import template_type
from fastlbp.store.probes import ProbeTemplates
from tests.gallery.hands import feature_set, palms
from tests.naive.screen import rough_distance

METHOD = fastlbp.Elastic()
SQUARE = [(1, dy, dx) for dy, dx in product(range(-3, 4), repeat=2)]
DISC = [(dy, dx) for dy, dx in product(range(-8, 9), repeat=2) if dy**2 + dx**2 <= 72]


def noise(count, method=METHOD, grid=(32, 32), seed=0):
    rows = np.zeros(count, template_type(method, grid))
    bits = method.packed_bits(rows)[:, :, :-1]
    bits[:], rows["weight"] = np.random.default_rng(seed).integers(0, 256, bits.shape, np.uint8), 1
    return rows


def check_screen(method=METHOD, grid=(32, 32), poses=SQUARE):
    rows = noise(131, method, grid)
    method.packed_bits(rows)[2, :, :-1] = 0
    method.packed_bits(rows)[3, :, :-1] = 255  # which is as far from row 2 as any can be
    matcher = screen.screen_for(Comparison(method).matcher(rows)[0], rows, 10**6)
    rough = matcher.distances(rows[:10], *matcher.gallery(rows).by_panel)
    bits = method.bits(rows)
    for i, j in [(0, 0), (1, 64), (2, 3), (9, 127), (9, 130)]:
        assert rough[i][j] == rough_distance(bits[i], bits[j, method.views // 2], poses)


@pytest.mark.parametrize(
    ("method", "grid", "poses"),
    [
        (fastlbp.Elastic(orientations=5), (37, 33), SQUARE),
        (fastlbp.Elastic(shift=0, turn=0), (42, 42), [(1, 0, 0)]),
        (
            fastlbp.Elastic(preset="vein"),
            (32, 32),
            [(view, dy, dx) for view in (0, 3, 6) for dy, dx in DISC if (dy + dx) % 2 == (view != 3)],
        ),
    ],
)
def test_the_rough_distance_equals_its_reference(method, grid, poses):
    check_screen(method, grid, poses)


@pytest.fixture
def small(monkeypatch):
    """A gallery of over 200 is screened, with lists of 8."""
    for module in (screen, members):
        monkeypatch.setattr(module, "MOST_UNSCREENED", 200)
    monkeypatch.setattr(screen, "SHORTEST_LIST", 8)
    monkeypatch.setattr(screen, "_PANELS_A_THREAD", 1)
    monkeypatch.setattr(members, "MOST_SEARCHED", 60)


@pytest.fixture
def pairs(monkeypatch):
    """How many pairs each call scores in full."""
    counts, score = [], MaskedMatcher.score
    monkeypatch.setattr(MaskedMatcher, "score", lambda self, *a: counts.append(np.prod(a[2])) or score(self, *a))
    return counts


@pytest.fixture(scope="module")
def hands():
    """Probes, and a gallery whose last rows are their mates."""
    probes, mates = (METHOD.transform(palms()[:6, image]) for image in (2, 0))
    return probes, np.concatenate([noise(394), mates])


def test_a_search_screens_only_when_it_is_asked_to(small, pairs, hands):
    probes, rows = hands
    matrix = cdist(probes, rows, method=METHOD)
    for gallery in (rows, PickedRows([rows]), Gallery(rows, method=METHOD)):
        assert_array_equal(search(probes, gallery, 3, method=METHOD).distances, np.sort(matrix)[:, :3])
        pairs.clear()
        distances, indices = search(probes, gallery, 3, method=METHOD, exhaustive=False)
        assert sum(pairs) < 20 * len(probes) and indices[:, 0].tolist() == list(range(394, 400))
        assert_array_equal(distances, np.take_along_axis(matrix, indices, 1))


@pytest.mark.parametrize(
    "options",
    [
        {"k": 100},
        {"k": 2, "labels": [0] * 20 + [1] * 380, "distinct": True},
        {"k": 5, "normalize": "cohort", "cohort": noise(30, seed=1)},
    ],
)
def test_what_a_short_list_cannot_answer_is_searched_in_full(small, hands, options):
    probes, rows = hands
    rows = np.concatenate([np.repeat(probes[:1], 20), rows[20:]])
    screened = search(probes[:1], rows, method=METHOD, exhaustive=False, **options)
    assert_array_equal(screened, search(probes[:1], rows, method=METHOD, **options))


@pytest.mark.parametrize("hidden", ["probe", "mate"])
def test_a_mate_behind_a_large_mask_is_listed_and_a_failed_capture_is_not(small, hands, hidden):
    probe, rows = hands[0][:1].copy(), hands[1].copy()
    own, bits = METHOD.packed_bits(probe)[0], METHOD.packed_bits(rows)
    bits[:50], bits[394, :, :-1, :64] = 0, ~own[:, :-1, :64]
    (own if hidden == "probe" else bits[394])[:, -1, :64] = 255
    distances, indices = search(probe, Gallery(rows, method=METHOD), 5, exhaustive=False)
    assert indices[0, 0] == 394 and indices.min() >= 50
    assert distances[0, 0] == cdist(probe, rows[394:395], method=METHOD)


def test_strangers_who_share_the_probes_flaw_do_not_crowd_out_its_mate(small):
    probe, rows = noise(1, seed=1), noise(400)
    own, bits = METHOD.packed_bits(probe)[0], METHOD.packed_bits(rows)
    own[:, -1, 48:80] = 255
    bits[:100, :, :, 48:80] = own[:, :, 48:80]
    bits[399, :, :-1, 16:40] = own[::-1, :-1, 16:40]
    assert search(probe, rows, 1, method=METHOD).indices == 399
    assert search(probe, rows, 1, method=METHOD, exhaustive=False).indices == 399


def test_a_file_gives_the_same_as_it_grows_past_the_limit_and_shrinks(small, pairs, hands, tmp_path):
    probes, rows = hands
    names = np.array([f"p{row:03d}" for row in range(400)])
    with Gallery.create(tmp_path / "a.db") as writer, Gallery.open(tmp_path / "a.db") as reader:
        for step, (added, removed) in enumerate([(slice(190), 0), (slice(190, 400), 3), (slice(0), 210)]):
            if len(names[added]):
                writer.enrol_database(feature_set(METHOD, rows[added], names[added].tolist(), step), check=False)
            writer.remove(*writer.identities[:removed])
            for gallery in (writer, reader, Gallery.open(tmp_path / "a.db")):
                held = rows[np.searchsorted(names, gallery.labels)]
                with gallery._reading() as own:
                    assert own.templates(np.arange(len(held))).tobytes() == held.tobytes()
                    matrix = cdist(held[own.nearest["row"]], held, method=METHOD)
                    assert_array_equal(own.nearest["distance"], np.sort(matrix)[:, 1])  # the risk is never screened
                pairs.clear()
                nearest = search(probes[:1], gallery, 1, exhaustive=False)
                assert (sum(pairs) < len(held)) == (len(held) > 200)
                assert step == 0 or gallery.labels[nearest.indices[0, 0]] == "p394"


def test_the_checks_of_enrolment_find_the_nearest_earlier_hand(small, pairs, hands):
    probes, rows = hands
    rows, labels = np.concatenate([rows, probes]), [*range(400), *range(400, 405), 399]
    own, new = Gallery(rows, labels, method=METHOD)._members, np.arange(400, 406)
    matrix = cdist(probes, rows, method=METHOD)
    matrix[(np.arange(406) >= new[:, None]) | np.equal.outer(labels[400:], labels)] = np.inf
    assert_array_equal(own.nearest_earlier(new, 3, exhaustive=True)[0], np.sort(matrix)[:, :3])
    pairs.clear()
    distances, others = own.nearest_earlier(new, 3)
    assert sum(pairs) < 20 * len(new) and others[:5, 0].tolist() == list(range(394, 399))
    assert_array_equal(distances, np.take_along_axis(matrix, others, 1))
    assert np.isinf(own.nearest_earlier(np.arange(3), 3)[0]).sum(axis=1).tolist() == [3, 2, 1]


def test_a_margin_is_not_escaped_by_missing_the_nearest_row(small, hands, monkeypatch):
    probe, rows = hands[0][:1], hands[1]
    own = Gallery(rows, np.arange(400), method=METHOD)._members
    monkeypatch.setattr(screen.Screen, "short_lists", lambda *arguments: [np.arange(8)])

    def nearest_at(threshold):
        monkeypatch.setattr(own, "threshold", lambda *arguments: threshold)
        return matches_in(own, ProbeTemplates([""], probe, [None]), 1, "elastic", rate=0.01)[0].candidates[0]

    distance = nearest_at(0).distance
    monkeypatch.setattr(own, "largest_margin", lambda *arguments: 0.01)
    assert [nearest_at(distance + more).identity < 8 for more in (-0.001, 0.005, 0.02)] == [True, False, True]
