import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlbp
from fastlbp import Gallery, InputError, cdist, search
from tests.naive import scores as naive
from tests.samples import population, textures

ROWS, LABELS, SESSIONS = population(80)
FIRST = naive.enrolled(LABELS, SESSIONS)
PROBES, GALLERY, NAMES = ROWS[~FIRST], ROWS[FIRST], LABELS[FIRST]
COHORT = population(10, seed=1)[0]


def normalised(probes, gallery, **options):
    distances, indices = search(probes, gallery, len(gallery), **options)
    return np.take_along_axis(distances, np.argsort(indices), 1)


def test_by_the_gallery():
    expected = naive.normalised_by_gallery(cdist(PROBES, GALLERY), cdist(GALLERY, GALLERY), NAMES)
    found = normalised(PROBES, GALLERY, labels=NAMES, normalize="cohort")
    assert_allclose(found, expected, atol=1e-12)
    assert_array_equal(normalised(PROBES, Gallery(GALLERY, NAMES, normalize="cohort")), found)
    same = LABELS[~FIRST, None] == NAMES
    for memory in (None, "150kB"):
        result = fastlbp.verify(ROWS, LABELS, sessions=SESSIONS, normalize="cohort", memory=memory)
        assert result.eer == pytest.approx(naive.eer(found[same], found[~same]))
        assert result.hardest_impostors[0].distance == found[~same].min()
    ranks = fastlbp.identify(ROWS, LABELS, sessions=SESSIONS, normalize="cohort").ranks[~FIRST, 0]
    mated = same.any(axis=1)
    assert_array_equal(ranks[mated], naive.searches(found[mated], LABELS[~FIRST][mated], NAMES)[0])


def test_by_a_separate_cohort():
    expected = naive.standardised(cdist(ROWS, ROWS), cdist(ROWS, COHORT), cdist(ROWS, COHORT))
    options = {"normalize": "cohort", "cohort": COHORT}
    assert_allclose(normalised(ROWS, ROWS, **options), expected, atol=1e-12)
    assert_allclose(normalised(ROWS, Gallery(ROWS, **options)), expected, atol=1e-12)
    same, upper = LABELS[:, None] == LABELS, np.triu(np.ones_like(expected, bool), 1)
    eer = naive.eer(expected[same & upper], expected[~same & upper])
    assert fastlbp.verify(ROWS, LABELS, **options).eer == pytest.approx(eer)


class Collected(dict):
    def begin(self, genuine, impostor):
        self.announced = genuine + impostor

    def write(self, probes, templates, distances, genuine):
        self.update(zip(zip(probes.tolist(), templates.tolist(), strict=True), distances.tolist(), strict=True))


def test_neither_other_probes_nor_the_probes_label_change_a_score():
    def scores_of_one_probe(rows, labels):
        fastlbp.verify(rows, labels, sessions=2 - FIRST, normalize="cohort", export=(scores := Collected()))
        assert len(scores) == scores.announced
        return [scores[later[0], template] for template in np.flatnonzero(FIRST)]

    later, rows, labels = np.flatnonzero(~FIRST), ROWS.copy(), LABELS.copy()
    rows[later[1:]] *= 3
    labels[later] = np.roll(labels[later], 1)
    assert scores_of_one_probe(rows, labels) == scores_of_one_probe(ROWS, LABELS)


def test_the_fmr_holds_when_the_probes_identity_is_not_enrolled():
    data, method = fastlbp.synthetic_palms(40, 5, size=64), fastlbp.Elastic()
    templates, first = method.transform(data.images), data.sessions == data.sessions[0]
    options = {"method": method, "normalize": "cohort"}
    threshold = fastlbp.verify(templates, data.labels, sessions=data.sessions, **options).threshold_at(0.01)
    strangers = []
    for name in np.unique(data.labels):
        own = data.labels == name
        gallery = first & ~own
        strangers.append(
            normalised(templates[own & ~first], templates[gallery], labels=data.labels[gallery], **options)
        )
    assert 0.01 / 1.5 <= np.mean(np.array(strangers) <= threshold) <= 0.01 * 1.5


def test_blank_images_stay_unmatched_and_out_of_the_statistics():
    images, method = textures(12, 40, 40), fastlbp.BOCV()
    images[0] = 9
    templates, options = method.transform(images), {"method": method, "normalize": "cohort"}
    found = normalised(templates, templates, labels=range(12), **options)
    assert np.isinf([found[0], found[:, 0]]).all()
    assert_array_equal(found[1:, 1:], normalised(templates[1:], templates[1:], labels=range(11), **options))
    assert np.isinf(normalised(templates[:1], templates, labels=range(12), **options)).all()
    with pytest.raises(InputError, match="at least 5"):
        search(templates, templates, cohort=templates[[0] * 9], **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"normalize": "cohort"}, "labels"),
        ({"normalize": "z"}, "normalize must"),
        ({"cohort": COHORT}, "only with"),
        ({"normalize": "cohort", "cohort": COHORT[:4]}, "at least 5"),
        ({"normalize": "cohort", "cohort": COHORT[:0]}, "at least 5"),
        ({"normalize": "cohort", "cohort": COHORT[[0] * 9]}, "equal"),
        ({"normalize": "cohort", "labels": [0] * len(GALLERY)}, "at least 5"),
    ],
)
def test_an_unusable_cohort_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        search(PROBES, GALLERY, **options)
