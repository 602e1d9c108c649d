import os
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fastlbp.datasets.dataset import load_dataset
from fastlbp.datasets.listing import natural_key
from fastlbp.datasets.synthetic import write_database
from fastlbp.errors import InputError


@pytest.fixture
def data(tmp_path):
    return load_dataset(write_database(tmp_path / "db", "palms", 5, 2, size=32), size=32)


def test_subset_and_pickle(data):
    part = pickle.loads(pickle.dumps(data.subset([19, 0])))
    assert part.paths == [data.paths[19], data.paths[0]]
    assert (list(part.labels), list(part.sessions)) == (["00005", "00001"], ["2", "1"])
    np.testing.assert_array_equal(part.images(), data.images()[[19, 0]])
    assert len(data.subset(data.sessions == "1")) == 10
    assert data.subset([]).images().shape == (0, 32, 32)
    with pytest.raises(InputError, match="subset"):
        data.subset([20])


def test_all_unreadable_files_are_in_one_error(data):
    data.paths[0].write_bytes(b"")
    data.paths[7].write_bytes(data.paths[7].read_bytes()[:-9])
    data.paths[19].unlink()
    with pytest.raises(InputError, match="3 images") as error:
        data.images()
    assert [row for row, path in enumerate(data.paths) if str(path) in str(error.value)] == [0, 7, 19]


def test_a_deep_file_keeps_its_detail_beside_8_bit_files(data):
    before = (data := replace(data, assess=False)).images()
    deep = np.arange(1024, dtype=np.uint16).reshape(32, 32)
    Image.fromarray(deep).save(data.paths[3], "PNG")
    images = data.images()
    np.testing.assert_array_equal(images[3], deep.astype(np.float32) / 257)
    np.testing.assert_array_equal(images[4:], before[4:])


def test_a_manifest_is_relative_to_its_own_folder(data):
    manifest = data.root.parent / "list.txt"
    manifest.write_text(f"db/{data.names[5]} 01\n{data.paths[2]} 1\n")
    listed = load_dataset(manifest, size=32)
    assert (listed.layout, list(listed.labels)) == ("manifest", ["01", "1"])
    np.testing.assert_array_equal(listed.images(), data.images()[[5, 2]])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_names_that_are_not_utf8(tmp_path):
    folder = tmp_path / os.fsdecode(b"Jos\xe9")
    folder.mkdir()
    Image.fromarray(np.eye(8, dtype=np.uint8) * 7).save(folder / "1.png")
    data = load_dataset(tmp_path, assess=False)
    assert (data.names, list(data.labels)) == (["Jos\\xe9/1.png"], ["Jos\\xe9"])
    assert data.images().max() == 7


def test_bad_sources(data):
    with pytest.raises(InputError, match="nowhere"):
        load_dataset(data.root / "nowhere")
    with pytest.raises(InputError, match="one image"):
        load_dataset(data.paths[0])


def test_natural_order():
    assert sorted(["s10", "S2", "s02", "10", "9", "²"], key=natural_key) == [
        "9",
        "10",
        "S2",
        "s02",
        "s10",
        "²",
    ]
