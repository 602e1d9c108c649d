import numpy as np
import pytest
from click.testing import CliRunner

from data_tools import make_synthetic
from fastlbp.captures.roi import centroid_roi
from fastlbp.datasets.dataset import load_dataset
from fastlbp.datasets.synthetic import synthetic_palms, synthetic_veins, write_database
from fastlbp.errors import InputError


@pytest.mark.parametrize("make", [synthetic_palms, synthetic_veins])
def test_an_identity_depends_on_the_seed_and_its_number(make):
    whole, piece = make(3, 1), make(1, 1, first=2)
    for in_whole, in_piece in zip(whole, piece, strict=True):
        np.testing.assert_array_equal(in_whole[4:], in_piece)
    assert len({image.tobytes() for image in [*whole.images, *make(1, 1, seed=1).images]}) == 8


@pytest.mark.parametrize(("kind", "make"), [("palms", synthetic_palms), ("veins", synthetic_veins)])
def test_a_written_database_reads_back(tmp_path, kind, make):
    data, made = load_dataset(write_database(tmp_path, kind, 3, 2)), make(3, 2)
    order = np.argsort(made.sessions, kind="stable")
    assert (data.layout, data.sides is None) == (f"synthetic-{kind}", kind == "palms")
    np.testing.assert_array_equal(data.labels, made.labels[order])
    np.testing.assert_array_equal(data.sessions, made.sessions[order])
    expected = made.images if kind == "palms" else centroid_roi(made.images)
    np.testing.assert_array_equal(data.images(), expected[order])


def test_no_file_is_replaced(tmp_path):
    before = load_dataset(write_database(tmp_path, "palms", 1, 1, first=1)).images()
    with pytest.raises(InputError, match="exists already"):
        write_database(tmp_path, "palms", 2, 1, seed=5)
    np.testing.assert_array_equal(load_dataset(tmp_path).images(), before)


def test_the_script_makes_a_database(tmp_path):
    done = CliRunner().invoke(make_synthetic.main, [str(tmp_path), "--kind=veins", "--identities=2", "--samples=1"])
    assert done.exit_code == 0 and len(load_dataset(tmp_path)) == 4


def test_the_size_of_whole_hands_is_refused(tmp_path):
    for make in (lambda: synthetic_veins(1, 1, size=64), lambda: write_database(tmp_path, "hands", 1, 1, size=64)):
        with pytest.raises(InputError, match="size does not apply"):
            make()
