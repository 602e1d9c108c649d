import os
import random
import re

import pytest

from fastlbp.datasets.loading import load_dataset
from fastlbp.errors import InputError


def tree(root, names):
    """Labelling reads no pixels, so empty files serve."""
    for name in names.split("|") if isinstance(names, str) else names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def words(values):
    return None if values is None else " ".join(values)


LAYOUTS = [
    ("tongji", "session1/00010.bmp|session1/00011.BMP|Session2/00001.tiff", "000 001 000", "1 1 2"),
    ("polyu", "PolyU_001_F_01.bmp|PolyU_1_S_1.bmp|PolyU_2_F_1.bmp", "001 001 002", "F S F"),
    ("polyu", "P_F_1_2.bmp|P_F_2_1.bmp|P_S_1_1.bmp", "001 002 001", "F F S"),
    ("polyu-ms", "Multispectral_G/001/1_01_s.bmp|Multispectral_G/002/2_01_s.bmp", "001 002", "1 2"),
    ("polyu-ms", "NIR/0001/1_01.jpg|NIR/0001/2_01.jpg|NIR/0002/1_01.jpg", "001 001 002", "1 2 1"),
    ("iitd", "Segmented/Left/001_1.bmp|Segmented/Right/001_1.bmp", "001_left 001_right", None),
    ("iitd", "Left Hand/001_1.JPG|Right Hand/001_1.JPG", "001_left 001_right", None),
    ("casia", "0001/0001_m_l_01.jpg|0001/0001_m_r_01.jpg", "0001_left 0001_right", None),
    ("dorsal", "DB1/person_001_db1_L1.tif|extra/a/person_001_db2_R1.png", "001_left 001_right", "1 2"),
    ("folders", "s2/a.png|s10/a.png|s10/b.png", "s2 s10 s10", None),
    ("folders", "001/00001.bmp|001/00011.bmp|002/00001.bmp", "001 001 002", None),
    ("folders", "001/1_01.jpg|002/2_01.jpg|003/3_01.jpg", "001 002 003", None),
    ("folders", "session1/a/x.png|session1/b/x.png|session2/a/x.png", "a b a", "1 1 2"),
    ("folders", "a/L/x.png|a/R/x.png|b/L/x.png", "a_left a_right b_left", None),
]


@pytest.mark.parametrize("parent", ["", "my data/é 2019/"])
@pytest.mark.parametrize(("layout", "names", "labels", "sessions"), LAYOUTS)
def test_layouts(tmp_path, parent, layout, names, labels, sessions):
    tree(tmp_path / parent, names)
    tree(tmp_path, "Thumbs.db|.DS_Store|._00001.bmp|__MACOSX/a/b.bmp|.ipynb_checkpoints/a.png|README.txt")
    data = load_dataset(tmp_path)
    assert (data.layout, words(data.labels), words(data.sessions)) == (layout, labels, sessions)
    assert data.names == [parent + name for name in names.split("|")]
    assert (data.roi.mode, data.preset) == (("centroid", "vein") if layout == "dorsal" else (None, "palm"))


@pytest.mark.parametrize(("layout", "names", "labels", "sessions"), LAYOUTS[:9])
def test_pointing_at_the_innermost_folder(tmp_path, layout, names, labels, sessions):
    data = load_dataset((tree(tmp_path, names) / names.split("|")[0]).parent)
    assert (data.layout, data.labels[0]) == (layout, labels.split()[0])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("notes.txt", "no images"),
        (
            "Multispectral_G/001/1_01_s.bmp|Multispectral_R/002/1_01_s.bmp",
            "Multispectral_G/001, Multispectral_R",
        ),
        ("Left Hand/001_1.jpg|Segmented/Left/001_1.bmp", "Left Hand, Segmented/Left"),
        ("palm/session1/00001.bmp|vein/session2/00001.bmp", "palm/session1, vein/session2"),
        ("a/session1/00001.bmp|b/PolyU_1_F_1.bmp", "tongji in a/session1, polyu in b"),
        ("PolyU_001_F_01.bmp|roi/P_F_1_1.bmp", "same capture"),
        ("session1/00001.bmp|session1/00001.tiff", "same capture"),
        ("session1/00001.bmp|session1/00001 - Copy.bmp", "do not: session1/00001 - Copy.bmp"),
        ("session1/00000.bmp|session1/00001.bmp", "do not: session1/00000.bmp"),
        ("00001.bmp|00002.bmp", "--layout tongji"),
        ([f"{folder}/{n:05d}.bmp" for folder in "ab" for n in range(1, 21)], "numbered like Tongji"),
        ("session1/a.png|session2/a.png", "no folder for each identity"),
        ("db/left/a.png|db/right/a.png", "no folder for each identity"),
        ("train/a.png|test/a.png", "do not look like identities: test, train"),
        ("a_session1/x.png|a_session2/x.png", "do not look like identities"),
        ("R/a.png|G/a.png|B/a.png", "do not look like identities"),
        ("one/a/x.png|one/b/x.png|two/a/x.png", "two levels"),
        ("a/x.png|b/x.png|logo.png", "do not: logo.png"),
        ("a/L1.png|a/R1.png|b/L1.png", "both hands"),
    ],
)
def test_ambiguous_folders_name_the_choices(tmp_path, names, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(tree(tmp_path, names))


def test_a_named_layout_settles_doubts(tmp_path):
    flat = load_dataset(tree(tmp_path / "a", "00010.bmp|00011.bmp|logo.png"), layout="tongji")
    assert (words(flat.labels), flat.sessions, flat.ignored) == ("000 001", None, ["logo.png"])
    folders = load_dataset(tree(tmp_path / "b", "test/x.png|train/x.png"), layout="folders")
    assert words(folders.labels) == "test train"


def test_patterns(tmp_path):
    tree(tmp_path, "G/07-l-2.png|G/07-R-10.png|B/07-l-2.png")
    data = load_dataset(tmp_path, pattern=r"G/(?P<identity>\d+)-(?P<side>.)-(?P<session>\d+)", roi="centroid")
    assert (words(data.labels), words(data.sessions)) == ("07_left 07_right", "2 10")
    assert (data.layout, data.preset, data.ignored) == ("pattern", "vein", ["B/07-l-2.png"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": "(?P<identity>.)(?P<sesion>.)"}, "it has identity, sesion"),
        ({"pattern": "(?P<identity>z)"}, "matches no image"),
        ({"pattern": "(?P<identity>z*)"}, "finds no identity"),
        ({"pattern": "(?P<identity>.)/(?P<side>.)"}, "must be left"),
        ({"pattern": "(?P<identity>.)", "layout": "iitd"}, "not both"),
        ({"layout": "ncut"}, "must be one of"),
        ({"layout": "iitd"}, "no image is named"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        load_dataset(tree(tmp_path, "a/x.png"), **options)


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_links_and_loops(tmp_path):
    tree(tmp_path, "db/b/x.png|elsewhere/x.png|other/y.png")
    for link, target in {"a": "db/b", "c": "elsewhere", "b/loop": "db", "b/up": "."}.items():
        (tmp_path / "db" / link).symlink_to(tmp_path / target)
    (tmp_path / "db/self").symlink_to(tmp_path / "db/self")
    assert load_dataset(tmp_path / "db").names == ["b/x.png", "c/x.png"]


def test_random_trees_load_whole_or_are_refused(tmp_path):
    rng = random.Random(0)
    folders = ["", "session1/", "session2/", "Left/", "R/", "001/", "NIR/", "é/", "²/", "day1/", "a\nb/"]
    files = ["00001.bmp", "001_1.bmp", "1_01.jpg", "1_01_s.bmp", "P_F_1_1.bmp", "x.png", "٣.png", "L1.png"]
    loaded = 0
    for trial in range(500):
        depth, kinds = rng.randrange(3), rng.sample(files, rng.randint(1, 2))
        names = {"".join(rng.choices(folders, k=depth)) + rng.choice(kinds) for _ in range(3)}
        try:
            data = load_dataset(tree(tmp_path / f"t{trial}", names))
        except InputError:
            continue
        loaded += 1
        assert set(data.names) == names and len(data.labels) == len(names)
    assert loaded > 20


def test_the_iitd_release(tmp_path, real_data):
    data = load_dataset(tree(tmp_path, (real_data / "odd/iitd-file-names.txt").read_text().split()))
    assert (data.layout, len(data), len(set(data.labels))) == ("iitd", 2601, 460)


@pytest.mark.parametrize(("name", "images", "hands"), [("tongji", 6000, 300), ("dorsal", 560, 80)])
def test_real_databases(real_data, name, images, hands):
    data = load_dataset(real_data / name)
    assert (data.layout, len(data), len(set(data.labels)), len(set(data.sessions))) == (
        name,
        images,
        hands,
        2,
    )
