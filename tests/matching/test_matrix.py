from functools import partial

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform
from sklearn.metrics.pairwise import additive_chi2_kernel
from threadpoolctl import threadpool_info

import fastlbp
from fastlbp import InputError, cdist, pdist
from fastlbp.kernels.distances import products
from fastlbp.matching.matrix import _row_scorer
from fastlbp.matching.vectors import METRICS
from fastlbp.threads import single_threaded
from tests.matching.layouts import LAYOUTS
from tests.naive.scores import distances
from tests.samples import sparse_counts, textures

RANDOM = np.random.default_rng(0)
COUNTS = {
    "sparse": sparse_counts(70, 2500),
    "one bin": sparse_counts(40, 1) + 1,
    "counts of 256": sparse_counts(40, 300) // 8 * 256,
    "about 1024": RANDOM.integers(1020, 1028, (40, 70)),
    "about 4096": RANDOM.integers(4090, 4100, (40, 70)),
    "0 or 4096": RANDOM.integers(2, size=(40, 70)) * 4096,
    "0 or 65535": RANDOM.integers(2, size=(40, 700)) * 65535,
    "near-identical": RANDOM.integers(250, size=3000) + (RANDOM.random((40, 3000)) < 0.001),
    "near-identical and high": RANDOM.integers(60000, 65535, 3000) + (RANDOM.random((40, 3000)) < 0.001),
    "many distinct counts": RANDOM.integers(1, [65536, 3, 2000, 1025, 1025, 9], (1300, 6)),
    "one heavy row": np.vstack([sparse_counts(69, 200), np.full(200, 65535)]),
    # From 256 rows on, the tables hold differences from the rows' mean.
    "about a mean": RANDOM.poisson(RANDOM.choice([0.2, 2, 9, 300], 400), (260, 400)),
    "about a high mean": RANDOM.integers(3000, 65530, 40) + RANDOM.integers(6, size=(260, 40)),
    "far from the mean": RANDOM.choice([0, 4096], (260, 90), p=[0.1, 0.9]),
    "a mean and one heavy bin": np.c_[RANDOM.poisson(9, (260, 300)), RANDOM.integers(65536, size=260)],
}


def assert_every_route_agrees(rows, within=0, **options):
    """To the last bit, unless `within` allows more. Returns the matrix."""
    matrix, assert_same = cdist(rows, rows, **options), partial(assert_allclose, rtol=within, atol=within)
    assert_same(matrix, matrix.T)
    assert_same(squareform(pdist(rows, **options)), matrix)
    assert_same(cdist(rows[:3], rows, **options), matrix[:3])  # too few rows for tables
    assert_same(cdist(rows[::-1], rows[5], **options)[::-1, 0], matrix[5])
    assert_same(cdist(rows, rows[5:7], **options), matrix[:, 5:7])
    assert_same([cdist(rows[1], row, **options).item() for row in rows[:4]], matrix[1, :4])
    with single_threaded():
        assert_same(cdist(rows[1:], rows[:-2], **options), matrix[1:, :-2])
    nearest = fastlbp.search(rows[:2], fastlbp.Gallery(rows, **options), len(rows)).distances
    if "method" in options or rows.any(axis=1).all():  # a search takes a row of zeros for a failed capture
        assert_same(nearest, np.sort(matrix[:2]))
    return matrix


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("case", COUNTS)
def test_counts(case, metric):
    rows = COUNTS[case]
    rtol, atol = {"chi2": (1e-5, 0), "cosine": (1e-9, 1e-14)}.get(metric, (1e-12, 0))
    assert_allclose(assert_every_route_agrees(rows, metric=metric), distances(rows, rows, metric), rtol, atol)


def long_histograms(case):
    """Rows that are long enough for the coarse terms of chi-square."""
    random, bins = np.random.default_rng(0), 24600
    if case == "LOBP":
        return fastlbp.LOBP().transform(fastlbp.synthetic_palms(9, 2).images)
    if case == "near-duplicates":  # from a few changed bins to all of them
        changed = random.random((36, bins)) < np.geomspace(1e-4, 1, 36)[:, np.newaxis]
        return random.poisson(8, bins) + changed * random.integers(9, size=(36, bins))
    if case == "one count in every bin":  # so every term of a pair has the same fraction
        return np.repeat(np.arange(1, 72, 2)[:, np.newaxis], bins, axis=1)
    if case == "one count in every 16th bin":
        return np.arange(1, 37)[:, np.newaxis] * (np.arange(bins) % 16 == 3) + (np.arange(bins) < 2)
    if case == "terms under one step":
        return 60000 + (random.random((36, bins)) < 0.001)
    return random.integers(2, size=(36, bins)) * random.choice([6, 7, 4096, 4097, 65535], (36, 1))


@pytest.mark.parametrize(
    "case",
    [
        "LOBP",
        "near-duplicates",
        "one count in every bin",
        "one count in every 16th bin",
        "terms under one step",
        "limits",
    ],
)
def test_coarse_terms_keep_the_tolerance(case):
    rows = long_histograms(case)
    assert_allclose(assert_every_route_agrees(rows), distances(rows, rows), 1e-5)


def test_coarse_terms_about_a_mean_equal_those_without_it():
    random = np.random.default_rng(0)
    probes = np.uint16(random.poisson(random.choice([0.1, 1, 6, 40], 24600), (260, 24600)))
    probes[1], probes[2] = 0, 4096
    references = np.vstack([probes[:28], 3 * probes[3], np.full(24600, 4096, np.uint16)])
    matrix = cdist(probes, np.tile(references, (5, 1)))[:, :30]  # with fewer, they would be taken as the probes
    assert_array_equal(matrix, cdist(references, probes).T)
    assert_allclose(matrix[:20], distances(probes[:20], references), 1e-5)


def test_the_terms_of_small_counts_are_not_rounded():
    rows = np.repeat(np.arange(6)[:, np.newaxis], 24576, axis=1)
    assert_allclose(cdist(rows, rows), distances(rows, rows), 1e-15)


@pytest.mark.parametrize("metric", ["cityblock", "euclidean", "cosine"])
@pytest.mark.parametrize("probes", [sparse_counts(30, 200), sparse_counts(260, 200) + 3], ids=["few", "with a mean"])
def test_references_far_above_the_probes_stay_exact(probes, metric):
    references = sparse_counts(140, 200) * RANDOM.choice([1, 60, 1000], (140, 1))
    references = np.minimum(references, 65535)
    assert_allclose(cdist(probes, references, metric), distances(probes, references, metric), 1e-12, 1e-14)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_signed_floats(dtype, metric):
    for shape in [(9, 2), (67, 17), (131, 1031)]:
        rows = np.random.default_rng(1).normal(size=shape).astype(dtype)
        rows[::2, 0] = 0
        error = 50 * np.finfo(dtype).eps
        matrix = assert_every_route_agrees(rows, error * (metric in ("euclidean", "cosine")), metric=metric)
        assert_allclose(matrix, distances(rows, rows, metric), error, error * (metric == "cosine"))


@pytest.fixture(params=["dense", "BLAS"])
def either_route(request, monkeypatch):
    if request.param == "BLAS":
        monkeypatch.setattr(products, "WORTH_BLAS_NS", 0)
    _row_scorer.cache_clear()
    yield
    _row_scorer.cache_clear()


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float64, 1e-11)])
@pytest.mark.parametrize("offset", [0, 3, 1000])
def test_near_pairs_lose_nothing_in_any_shape_of_call(metric, dtype, error, offset):
    random = np.random.default_rng(0)
    nearness = np.geomspace(1e-3, 1, 90)[:, np.newaxis]
    rows = (offset + random.normal(size=512) + nearness * random.normal(size=(90, 512))).astype(dtype)
    exact = np.longdouble(rows) / (
        np.linalg.norm(np.longdouble(rows), axis=1, keepdims=True) if metric == "cosine" else 1
    )
    squares = np.float64(((exact[:, np.newaxis] - exact) ** 2).sum(axis=2))
    expected = squares / 2 if metric == "cosine" else squares**0.5
    found = cdist(rows, rows, metric)
    assert_allclose(found, expected, error, 1e-10 * (metric == "cosine"))
    assert not found.diagonal().any()
    check = partial(assert_allclose, rtol=2 * error, atol=1e-13 * (metric == "cosine"))
    for n, m in [(1, 1), (1, 90), (3, 90), (90, 2), (5, 90), (90, 9), (12, 12)]:  # these shapes go without BLAS
        check(cdist(rows[:n], rows[-m:], metric), expected[:n, -m:])
        check(cdist(rows[:n].tolist(), rows[:m], metric), expected[:n, :m])
    check(squareform(pdist(rows[:12], metric)), expected[:12, :12])
    check(fastlbp.search(rows[:1], rows, 90, metric=metric).distances, np.sort(expected[:1]))


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_extreme_rows_are_scored_and_blas_keeps_its_threads(metric):
    rows, before = np.random.default_rng(0).normal(size=(40, 30)).astype(np.float32), threadpool_info()
    rows[3], rows[4], rows[5] = 0, rows[4] * 1e25, rows[5] * 1e-25
    expected = distances(rows, rows, metric)
    assert_allclose(cdist(rows, rows, metric), np.nan_to_num(expected, nan=1), 1e-5, 1e-12)
    rows[7, 7] = np.nan
    with pytest.raises(InputError, match="row 7"):
        cdist(rows, rows, metric)
    assert threadpool_info() == before


@pytest.mark.parametrize("bits", [8, 64, 256, 1000, 4104])
def test_packed_bits_equal_scipy(bits):
    codes = np.random.default_rng(bits).random((301, bits)) < 0.5
    expected, packed = distances(codes, codes, "hamming"), np.packbits(codes, axis=1)
    for form in [codes, packed, packed.view(np.uint64 if bits % 64 == 0 else np.int8)]:
        assert_array_equal(assert_every_route_agrees(form, metric="hamming"), expected)
    assert_array_equal(cdist(packed[:5], packed[:7], "hamming"), expected[:5, :7])


@pytest.mark.parametrize("p", [0.1, 1.5, 9, 50])
def test_other_powers(p):
    for rows in (np.random.default_rng(1).normal(size=(9, 77)), COUNTS["0 or 65535"]):
        assert_allclose(cdist(rows, rows, "minkowski", p=p), distances(rows, rows, "minkowski", p), 1e-9)


@pytest.mark.usefixtures("all_skin")
def test_templates_by_every_route():
    for method in (fastlbp.BOCV(), fastlbp.Elastic()):
        assert assert_every_route_agrees(method.transform(textures(259, 40, 44)), method=method).max() < 1


def test_chi_square_equals_scikit_learn_and_opencv():
    rows = COUNTS["sparse"]
    matrix = cdist(rows, rows)
    assert_allclose(matrix, -additive_chi2_kernel(rows.astype(float)), 1e-5)
    assert 2 * matrix[0, 1] == pytest.approx(cv2.compareHist(*np.float32(rows[:2]), cv2.HISTCMP_CHISQR_ALT), 1e-5)


@settings(deadline=None, derandomize=True, database=None, max_examples=50)
@given(arrays(np.uint16, st.tuples(st.integers(24, 40), st.integers(1, 130))), st.sampled_from(METRICS[:4]))
def test_any_counts(rows, metric):
    assert_allclose(assert_every_route_agrees(rows, metric=metric), distances(rows, rows, metric), 1e-5)


def test_counts_in_any_form():
    rows = COUNTS["sparse"]
    expected, frozen = cdist(rows, rows), rows.copy()
    frozen.flags.writeable = False
    forms = [rows.astype(dtype) for dtype in ("u1", "i1", ">u2", "i2", ">i4", "i8", "f2", "f4", "g")]
    for form in [*forms, frozen, rows.tolist(), np.asfortranarray(rows), rows.repeat(2, axis=1)[:, ::2]]:
        assert_array_equal(cdist(form, rows, "chi2"), expected)
    assert_array_equal(cdist(rows > 0, rows > 0), cdist(np.sign(rows), np.sign(rows)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("metric", [*METRICS, "hamming"])
def test_the_layout_of_an_array_changes_no_distance(metric, layout):
    values, change = np.random.default_rng(0).random((40, 256)), LAYOUTS[layout]
    counts = np.uint16(values * 60)
    forms = [values < 0.5, np.uint8(counts), counts] if metric == "hamming" else [counts, np.float32(values), values]
    for rows in forms:
        for n, m in [(1, 1), (2, 40), (6, 6), (40, 40)]:
            assert_array_equal(cdist(change(rows[:n]), change(rows[-m:]), metric), cdist(rows[:n], rows[-m:], metric))
        assert_array_equal(cdist(change(rows), rows, metric), cdist(rows, rows, metric))
        assert_array_equal(pdist(change(rows), metric), pdist(rows, metric))


@pytest.mark.parametrize("value", [65536, 2**40, -1])
def test_integers_outside_16_bits_do_not_wrap(value):
    rows = COUNTS["sparse"].astype(np.int64)
    rows[-1, -1] = value
    assert_allclose(cdist(rows, rows, "chi2"), distances(rows, rows), 1e-12)


@pytest.mark.parametrize(("metric", "p"), [*((metric, None) for metric in METRICS), ("minkowski", 1.5)])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_anywhere_is_refused(value, metric, p):
    for dtype in (np.float32, np.float64):
        clean = np.random.default_rng(0).random((5, 531)).astype(dtype)
        for place in [(0, 0), (2, 300), (4, 530)]:
            rows = clean.copy()
            rows[place] = value
            for arguments in [(rows, clean), (clean, rows), (rows, clean * 0), (rows,)]:
                with pytest.raises(InputError, match="NaN"):
                    (cdist if len(arguments) == 2 else pdist)(*arguments, metric, p=p)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e20), ("f8", 1e90), ("f8", 1e-90), ("f8", 1e200)])
def test_extreme_magnitudes_are_right_or_refused(dtype, scale, metric):
    rows = np.random.default_rng(0).normal(size=(4, 20))
    scaled = (rows * scale).astype(dtype)
    others = rows.astype(dtype) if metric == "cosine" else scaled
    try:
        found = cdist(scaled[:2], others[2:], metric), cdist(scaled[:2], scaled[2:], metric)
    except InputError as error:
        assert "too large" in str(error)
    else:
        assert_allclose(found, [distances(rows[:2], rows[2:], metric) * (metric == "cosine" or scale)] * 2, 1e-5)


def test_cosine_of_tiny_rows():
    rows = np.random.default_rng(0).normal(size=(4, 20)).astype(np.float32)
    assert_array_equal(pdist(rows * 2.0**-90, "cosine"), pdist(rows, "cosine"))


def test_rows_of_zeros():
    zeros = np.zeros((30, 5), np.uint16)
    assert not cdist(zeros, zeros).any()
    assert cdist(zeros[0], [[0.5] * 5, [0] * 5], "cosine").tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("a", "options", "cause"),
    [
        ([[1, 2, 3]], {}, "differ in length"),
        ([[0.5, 1]], {}, "name their metric"),
        ([[-1, 1]], {}, "name their metric"),
        ([[1], [1, 2]], {}, "equal length"),
        ([["a", "b"]], {}, "real numbers"),
        (np.zeros((2, 2, 2)), {}, "transform"),
        (np.zeros((2, 0)), {}, "shaped"),
        ([[1, 2]], {"metric": "jaccard"}, "one of"),
        ([[1, 2]], {"metric": "hamming"}, "packbits"),
        ([[1, 2]], {"p": 2}, "minkowski"),
        ([[1, 2]], {"metric": "minkowski", "p": 0}, "p must"),
    ],
)
def test_bad_input_is_refused(a, options, cause):
    with pytest.raises(InputError, match=cause):
        cdist(a, [[1, 2]], **options)


def test_a_matrix_past_the_memory_is_refused():
    with pytest.raises(InputError, match="memory"):
        pdist(np.zeros((10**7, 1), np.uint16))
