"""A use of each dependency, through the public interface alone. CI runs these on the lowest versions too."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

import fastlbp

PICTURE = np.add.outer(np.arange(128), np.arange(128) // 2).astype(np.uint8)
COLOUR = np.dstack([PICTURE] * 3)


def python(*arguments):
    """In a process of its own, since a wrong version may crash it."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def results(*words):
    return json.loads(python("-m", "fastlbp", *words, "--json"))["results"]


def test_the_demo():
    assert "EER" in python("-m", "fastlbp", "demo")


def test_a_report(palm_folder, tmp_path):
    (found,) = results("verify", palm_folder, "--pairs", "cross-session", "--pca", 10, "--out", tmp_path / "report")
    assert found["eer_interval"][0] <= found["eer"] < found["eer_interval"][1]
    assert list((tmp_path / "report").glob("*.html"))


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(path, exif=exif, quality=100, lossless=True)


WRITERS = {
    **{f"grey.{ending}": Image.fromarray(PICTURE).save for ending in ("bmp", "png", "tif", "pgm")},
    **{f"colour.{ending}": Image.fromarray(COLOUR).save for ending in ("bmp", "png", "tif", "ppm")},
    **{f"turned.{ending}": turned for ending in ("png", "tif", "jpg", "webp")},
    "deep.png": Image.fromarray(PICTURE * np.uint16(257)).save,
    "progressive.jfif": lambda path: Image.fromarray(PICTURE).save(path, quality=100, progressive=True),
    "packed.tif": lambda path: tifffile.imwrite(path, COLOUR, compression="lzw", bigtiff=True, byteorder=">"),
    "negative.tif": lambda path: tifffile.imwrite(path, ~PICTURE * np.uint16(257), photometric="miniswhite"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_image_format_is_read_whole_and_refused_cut(name, tmp_path):
    (tmp_path / "hand").mkdir()
    WRITERS[name](path := tmp_path / "hand" / name)
    assert np.abs(fastlbp.load_dataset(tmp_path, assess=False).images()[0] - PICTURE.astype(int)).max() <= 1
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(fastlbp.InputError, match="cut short"):
        fastlbp.load_dataset(tmp_path).images()


READ_FROM_THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor
import fastlbp

stored = fastlbp.open_features(sys.argv[1])
(rows,) = stored.features.values()
whole = rows[:]
with ThreadPoolExecutor(8) as pool:
    print(sum(pool.map(lambda _: (rows[:] == whole).all(), range(200))))
"""


def test_a_feature_file_is_read_from_threads(palm_folder, tmp_path):
    python("-m", "fastlbp", "extract", palm_folder, "-o", path := tmp_path / "palms.h5")
    assert int(python("-c", READ_FROM_THREADS, path)) == 200
    assert results("verify", path)[0]["eer"] == results("verify", palm_folder)[0]["eer"]


def test_a_local_cluster(palm_folder):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        (found,) = results("verify", palm_folder, "--no-cache", "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
    assert found["eer"] == results("verify", palm_folder)[0]["eer"]


def test_a_scikit_learn_pipeline(palm_folder):
    pipelines = pytest.importorskip("sklearn.pipeline")
    from fastlbp.sklearn import LOBP, NearestNeighbor

    data = fastlbp.load_dataset(palm_folder)
    pipeline = pipelines.make_pipeline(LOBP(), NearestNeighbor()).fit(data.images(), data.labels)
    assert pipeline.score(data.images(), data.labels) == 1
    assert pipeline[:-1].get_feature_names_out()[0] == "lobp0"
