import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import fastlbp
from fastlbp import BOCV, LOBP, load_dataset, open_features
from tests.cli.running import document, refusal, text


def test_the_commands_score_what_the_library_does(palm_folder):
    data = load_dataset(palm_folder)
    features = LOBP().transform(data.images())
    found = document("verify", palm_folder)
    assert (found["dataset"]["images"], found["dataset"]["identities"]) == (60, 10)
    (result,) = found["results"]
    assert (result["method"], result["metric"], result["protocol"]) == ("lobp", "chi2", "all")
    assert (result["genuine_pairs"], result["impostor_pairs"]) == (150, 1620)
    assert result["eer"] == fastlbp.verify(features, data.labels).eer
    assert f"{100 * result['eer']:.3f}%" in text("verify", palm_folder)
    (result,) = document("identify", palm_folder)["results"]
    assert result["protocol"] == "cross-session"
    assert result["rank1"] == fastlbp.identify(features, data.labels, sessions=data.sessions).rank1
    assert "sessions mixed" in text("identify", palm_folder, "--train", "1,2")


@pytest.mark.parametrize(
    "command",
    [
        "verify DATA --intervals --pairs all,cross-session",
        "identify DATA --folds 3",
        "extract DATA -o OUT",
        "compare IMAGE BLANK",
        "search IMAGE BLANK --gallery DATA",
        "inspect DATA",
        "cache info",
        "cache clear",
    ],
)
def test_json_is_one_strict_object_even_with_infinite_distances(palm_copy, tmp_path, command):
    image, blank, *_ = load_dataset(palm_copy).paths
    Image.new("L", (128, 128)).save(blank)
    words = {"DATA": palm_copy, "OUT": tmp_path / "f.h5", "IMAGE": image, "BLANK": blank}
    arguments = [words.get(word, word) for word in command.split()]
    assert document(*arguments) and text(*arguments).strip()


def test_unusable_data_names_its_cause(palm_folder, tmp_path):
    images = load_dataset(palm_folder).paths

    def folder(name, *files):
        for image, file in zip(images, files, strict=False):
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(image, tmp_path / name / file)
        return tmp_path / name

    assert "no images" in refusal("verify", tmp_path)
    assert "absent" in refusal("verify", tmp_path / "absent")
    assert "one identity" in refusal("verify", folder("one", "ann/1.bmp", "ann/2.bmp"))
    assert "no genuine pair" in refusal("verify", folder("lone", "ann/1.bmp", "bob/1.bmp"))
    assert "capture sessions" in refusal("identify", tmp_path / "lone", "--cross-session")
    assert "cannot be written" in refusal("extract", palm_folder, "-o", tmp_path / "absent" / "f.h5")


def test_unreadable_images_are_listed_or_skipped(palm_copy, tmp_path):
    data = load_dataset(palm_copy)
    bad = [data.paths[row] for row in (0, 31, 59)]
    for path, content in zip(bad, (b"", b"no image", bad[2].read_bytes()[:3000]), strict=True):
        path.write_bytes(content)
    message = refusal("verify", palm_copy)
    assert all(path.name in message for path in bad)

    document("extract", palm_copy, "--skip-bad", "-o", tmp_path / "f.h5")
    skipping = [document("verify", palm_copy, "--skip-bad"), document("verify", tmp_path / "f.h5")]
    for path in bad:
        path.unlink()
    for found in skipping:
        assert all(path.name in line for path, line in zip(bad, found["dataset"]["skipped"], strict=True))
        assert found["results"] == document("verify", palm_copy)["results"]


def test_the_same_picture_in_any_format_gives_the_same_features(palm_folder, tmp_path):
    picture = Image.open(load_dataset(palm_folder).paths[0]).convert("L")
    (folder := tmp_path / "data" / "ann").mkdir(parents=True)
    for mode, suffixes in {"L": "bmp png TIF pgm", "RGB": "bmp png tif", "RGBA": "png tif", "P": "png bmp"}.items():
        for suffix in suffixes.split():
            picture.convert(mode).save(folder / f"{mode}.{suffix}")
    for suffix in ("png", "tif", "pgm"):
        Image.fromarray(np.asarray(picture).astype(np.uint16) * 257).save(folder / f"deep.{suffix}")
    turned, exif = picture.transpose(Image.Transpose.ROTATE_90), Image.Exif()
    exif[0x0112] = 6
    turned.save(folder / "turned.png", exif=exif)
    assert ImageOps.exif_transpose(Image.open(folder / "turned.png")).tobytes() == picture.tobytes()
    # A truly deep image among them changes none of the others.
    Image.fromarray(np.random.default_rng(0).integers(0, 4096, (128, 128), np.uint16)).save(folder / "z.png")

    document("extract", folder.parent, "--layout", "folders", "--method", "lobp,bocv", "-o", tmp_path / "f.h5")
    for method, rows in open_features(tmp_path / "f.h5").features.items():
        np.testing.assert_array_equal(rows[:-1], method.transform(np.stack([picture] * 15)))


def test_set_reaches_the_methods_that_have_the_parameter(palm_folder):
    settings = "--set", "shift=1", "--set", "LOBP.block = 32"
    lobp, obp, bocv = document("verify", palm_folder, "--method", "lobp,obp,bocv", *settings)["results"]
    assert (lobp["parameters"]["block"], obp["parameters"]["block"]) == (32, 16)
    data, method = load_dataset(palm_folder), BOCV(shift=1)
    assert bocv["eer"] == fastlbp.verify(method.transform(data.images()), data.labels, method=method).eer


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--set block", "NAME=VALUE"),
        ("--set blok=8", "lobp has"),
        ("--set bocv.shift=1", "not among"),
        ("--set block=0", "block must be"),
        ("--set sigma=wide", "sigma must be"),
        ("--set sigma=nan", "sigma must be"),
        ("--method lopb", "the methods are"),
        ("--metric l7", "metric must be"),
        ("--method bocv --metric cosine", "distances of their own"),
        ("--p 3", "minkowski"),
        ("--threads 0", "threads"),
        ("--size 0", "size"),
        ("--memory lots", "not a size"),
        ("--cache here --no-cache", "not both"),
        ("--normalize cohort", "separate --cohort"),
    ],
)
def test_bad_options_name_their_cause(palm_folder, options, cause):
    assert cause in refusal("verify", palm_folder, *options.split())
