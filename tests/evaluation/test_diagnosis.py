import cv2
import numpy as np
import pytest

import fastlbp
from docs.studies.loose_rois import loosened
from fastlbp.evaluation.diagnosis import OUT_OF_REACH, Aligner
from fastlbp.matching.comparison import Comparison
from tests.samples import textures

ELASTIC = fastlbp.Elastic()


@pytest.fixture(scope="module")
def palms():
    return fastlbp.synthetic_palms(8, 2)


def written(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / f"hand{label}").mkdir(exist_ok=True)
        cv2.imwrite(str(folder / f"hand{label}" / f"{number}.png"), image)
    return folder


def doubts(images, labels, method=ELASTIC):
    return fastlbp.verify(method.transform(images), labels, method=method).doubts


@pytest.mark.parametrize("pose", [(0, 0, 0, 1), (-17, 10, 20, 1), (6, 25, -9, 1.3), (0, -30, 3, 0.75)])
def test_a_known_offset_is_found(pose):
    image, (dy, dx, degrees, scale) = textures(1, 128, 128)[0], pose
    matrix = cv2.getRotationMatrix2D((63.5, 63.5), degrees, scale)
    matrix[:, 2] += dx, dy
    other = cv2.warpAffine(image, matrix, (128, 128), borderMode=cv2.BORDER_REPLICATE)
    rows = Comparison.of(ELASTIC).scores(ELASTIC.transform([image, other])).rows
    assert (abs(np.subtract(Aligner(ELASTIC, rows, rows).offset(0, 1)[:4], pose)) < (2, 2, 2.5, 0.04)).all()


@pytest.mark.slow
def test_verify_names_elastic_wide_only_where_reach_is_lacking(palms):
    loose = loosened(palms.images, "Jittered")
    assert doubts(loose, palms.labels) == [OUT_OF_REACH]
    assert doubts(loose, palms.labels, fastlbp.ElasticWide()) == doubts(palms.images, palms.labels) == []
    assert OUT_OF_REACH not in doubts(palms.images, np.random.default_rng(0).permutation(palms.labels))


def test_inspect_tells_loose_rois_from_wrong_labels(palms, tmp_path):
    labels = palms.labels.copy()
    labels[0] = labels[-1]
    found = fastlbp.inspect(written(tmp_path, loosened(palms.images, "Jittered"), labels))
    assert found.alignment["loose"] and found.doubts == [OUT_OF_REACH]
    assert 8 < found.alignment["shift"]["median"] < 20 and 1.04 < found.alignment["scale"]["median"] < 1.15
    blamed = {identity for doubt in found.doubtful_labels for identity in doubt["identities"]}
    assert f"hand{labels[0]}" in blamed <= {f"hand{labels[0]}", f"hand{labels[1]}"}
    assert "--method elastic-wide" in str(found)


def test_one_badly_cut_roi_is_not_blamed_on_its_label(palms, tmp_path):
    images = palms.images.copy()
    images[5] = np.roll(images[5], 28, axis=1)
    found = fastlbp.inspect(written(tmp_path, images, palms.labels))
    assert found.doubtful_labels == [] and found.alignment["badly_cut"] == [f"hand{palms.labels[5]}/5.png"]


def test_aligned_rois_raise_no_doubt_whatever_judges_the_labels(palms, tmp_path):
    found = fastlbp.inspect(written(tmp_path, palms.images[:12], palms.labels[:12]), "lobp")
    assert not found.alignment["loose"] and "elastic-wide" not in str(found)
    assert found.alignment["aligned"] == found.alignment["pairs"] == 18
    fastlbp.extract(fastlbp.load_dataset(tmp_path), [fastlbp.LOBP()], out=tmp_path / "lobp.h5")
    assert fastlbp.inspect(tmp_path / "lobp.h5").alignment is None


def test_real_palms_with_right_labels_are_not_blamed(real_data, tmp_path):
    data = fastlbp.load_dataset(real_data / "tongji")
    data = data.subset(np.flatnonzero(np.isin(data.labels, np.unique(data.labels)[-60:]))[::5])
    assert doubts(data.images(), data.labels) == []
    found = fastlbp.inspect(written(tmp_path, loosened(data.images(), "Jittered"), data.labels))
    assert found.doubts == [OUT_OF_REACH] and found.doubtful_labels == []
