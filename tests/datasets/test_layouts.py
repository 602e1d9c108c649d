import os
import random
import re

import pytest

from fastlbp.datasets.dataset import load_dataset
from fastlbp.datasets.layouts import layout_of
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
    ("casia-ms", "001_l_940_03.jpg|001_l_940_04.jpg|001_r_940_01.jpg", "001_left 001_left 001_right", "1 2 1"),
    ("flat", "0000_0001.bmp|0001_0001.bmp|0001_0002.bmp", "0000 0001 0001", None),
    ("flat", "Test/001_2.bmp|train/001_1.bmp|train/002_1.bmp", "0001 0001 0002", "test train train"),
    ("flat", "session1/0001_0001.bmp|session02/0001_0001.bmp", "0001 0001", "1 2"),
    ("flat", "L/0001_0001.bmp|R/0001_0001.bmp", "0001_left 0001_right", None),
    ("folders", "a/0001_0001.bmp|a/0001_0002.bmp|b/0002_0001.bmp", "a a b", None),
    ("folders", "a/0001_0001.bmp|a/0001_0002.bmp|b/x.bmp", "a a b", None),
    ("folders", "session1/Anna/x.png|session1/bo/x.png|session2/anna /x.png", "Anna bo Anna", "1 1 2"),
    ("folders", "a/S1/x.png|a/session02/x.png|b/session1/x.png", "a a b", "1 2 1"),
    ("folders", "s1/a/x.png|s1/b/x.png|s2/c/x.png", "a b c", "s1 s1 s2"),
    ("folders", "test/a/x.png|train/a/x.png|train/b/x.png", "a a b", "test train train"),
    ("folders", "1st_session/a/x.png|2nd_session/b/x.png", "a b", "1st_session 2nd_session"),
    ("folders", "a/2024-01-05/x.png|b/2024-02-01/x.png", "a b", "2024-01-05 2024-02-01"),
    ("folders", "a/L_Fore/x.png|a/L_Ring/x.png|b/R_Fore/x.png", "a_left_index a_left_ring b_right_index", None),
    ("folders", "Palm/a/Left/x.png|Wrist/b/Left/x.png", "a_left_palmar b_left_wrist", None),
    ("folders", "s1/left/x.png|s1/right/x.png|s2/left/x.png", "s1_left s1_right s2_left", None),
    ("folders", "Green/x.png|Smith/x.png|White/x.png|Wright/x.png", "Green Smith White Wright", None),
    ("folders", "nir_001/x.png|nir_002/x.png", "nir_001 nir_002", None),
    ("folders", "female_2/x.png|male_1/x.png", "female_2 male_1", None),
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


@pytest.mark.parametrize(("layout", "names", "labels", "sessions"), LAYOUTS[:11])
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
        ("00001.bmp|00002.bmp", 'layout="tongji"'),
        ([f"{folder}/{n:05d}.bmp" for folder in "ab" for n in range(1, 21)], "numbered like Tongji"),
        ("session1/a.png|session2/a.png", "no folder for each identity"),
        ("db/left/a.png|db/right/a.png", "no folder for each identity"),
        ("train/a.png|test/a.png", "do not look like identities: test, train"),
        ("a_session1/x.png|a_session2/x.png", "do not look like identities"),
        ("R/a.png|G/a.png|B/a.png", "do not look like identities"),
        ("one/a/x.png|one/b/x.png|two/a/x.png", "two levels"),
        ("a/x.png|b/x.png|logo.png", "do not: logo.png"),
        ("a/L1.png|a/R1.png|b/L1.png", "both hands"),
        ("a/Li_L_1.png|a/Li_R_1.png|b/1.png", "both hands"),
        ("a/LeftHand1.png|a/righthand1.png|b/1.png", "both hands"),
        ("a/left/index_1.png|a/left/middle_1.png|b/left/1.png", "several fingers (index_1.png, middle_1.png)"),
        ("a/LI_1.png|a/LM_1.png|b/1.png", "several fingers"),
        ("a/1_f1_1.png|a/1_f1_2.png|a/1_f2_1.png|a/1_f2_2.png|b/1.png", "several fingers"),
        ("a/finger1.png|a/finger2.png|b/1.png", "several fingers"),
        ("a/palm1.png|a/dorsal1.png|b/1.png", "several aspects"),
        ("a/850nm_1.png|a/940nm_1.png|b/1.png", "several bands"),
        ("a/a_850_1.png|a/a_WHT_1.png|b/1.png", "several bands"),
        ("001_l_940_01.jpg|001_l_WHT_01.jpg", '940, WHT. Choose one, as with pattern="_940_"'),
        ("s1/1/x.png|s2/2/x.png|s3/1/x.png", "two levels"),
        ("s1/2024-01-01/x.png|s2/2024-01-02/x.png", "two levels"),
        ("1_1.png|2_1.png", 'layout="flat"'),
        ("0001_0001.bmp|0002_0001.bmp|logo.png", 'layout="flat"'),
    ],
)
def test_ambiguous_folders_name_the_choices(tmp_path, names, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(tree(tmp_path, names))


@pytest.mark.parametrize(
    "folders",
    [
        "Blue_ind Green_ind Red_ind",
        "850nm 940nm",
        "460 850 WHT",
        "flash indoor",
        "sensorA sensorB",
        "HuaweiFlash iPhoneNatural",
        "dorsal palm",
        "anna_nir anna_rgb",
    ],
)
def test_bands_and_lights_are_not_people(tmp_path, folders):
    tree(tmp_path, [f"{folder}/x.png" for folder in folders.split()])
    with pytest.raises(InputError, match=f"{folders.replace(' ', ', ')}.*layout=.folders"):
        load_dataset(tmp_path)
    assert words(load_dataset(tmp_path, layout="folders").labels) == folders


def grid(folders, name, first, second):
    return [f"{f}/{name.format(a, b)}.png" for f in folders.split() for a in range(first) for b in range(second)]


@pytest.mark.parametrize(
    "names",
    [
        grid("lab field", "{:04d}_{:04d}", 2, 2),
        grid("set1 set2", "{:04d}_{:04d}", 3, 2),
        grid("A B C", "p{}_{}", 6, 2),
        grid("1 2", "{}-{}", 8, 3),
        grid("A B", "subject{}", 3, 1),
        grid("A B", "{}", 50, 1),
    ],
)
def test_folders_whose_files_are_of_many_hands_are_not_people(tmp_path, names):
    with pytest.raises(InputError, match="each with images of many hands"):
        load_dataset(tree(tmp_path, names))


@pytest.mark.parametrize(
    "names",
    [
        grid("ann bo cy", "{:04d}", 20, 1),
        grid("ann bo cy", "{}_{:02d}", 3, 6),
        grid("ann bo cy", "session{}_{}", 5, 2),
        grid("ann bo cy", "IMG_2024010{}_10000{}", 5, 2),
        grid("001 002 003", "f{}", 100, 1),
        grid("001 002 003", "{:04d}_{:04d}", 2, 5),
    ],
)
def test_people_whose_files_are_named_alike_are_people(tmp_path, names):
    assert load_dataset(tree(tmp_path, names)).labels.tolist() == [name.split("/")[0] for name in names]


def test_a_pattern_without_groups_picks_a_band(tmp_path):
    tree(tmp_path / "a", [f"007_r_{band}_0{sample}.jpg" for band in ("850", "WHT") for sample in range(1, 7)])
    data = load_dataset(tmp_path / "a", pattern="_WHT_")
    assert (data.layout, words(data.sessions), len(data.ignored)) == ("casia-ms", "1 1 1 2 2 2", 6)
    data = load_dataset(tree(tmp_path / "b", grid("Blue Red", "{}_{}", 2, 1)), pattern="Red", layout="flat")
    assert words(data.labels) == "0000 0001"


def test_what_a_name_tells_of_the_image(tmp_path):
    assert layout_of(tmp_path / "0001_m_l_01.jpg").preset == layout_of(tmp_path / "001_l_460_01.jpg").preset == "palm"
    assert layout_of(tmp_path / "0001_0001.bmp") is None
    assert load_dataset(tree(tmp_path, "0001_0001.bmp"), roi="centroid").preset == "vein"


def test_a_pattern_tells_fingers_apart_and_spellings_not(tmp_path):
    tree(tmp_path, "A-l-Index-01.png|a-l-index-1.png|a-l-ring-2.png")
    data = load_dataset(tmp_path, pattern=r"(?P<identity>.)-(?P<side>.)-(?P<finger>\w+)-(?P<session>\d+)")
    assert (words(data.labels), words(data.sessions)) == ("A_left_index A_left_index A_left_ring", "1 1 2")


def test_a_pattern_that_pools_hands_is_obeyed_with_a_warning(tmp_path, caplog):
    assert words(load_dataset(tree(tmp_path, "7_L.png|7_R.png"), pattern=r"(?P<identity>\d)").labels) == "7 7"
    assert "7 seems to hold both hands" in caplog.text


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
