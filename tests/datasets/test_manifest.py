import random

import pytest

from fastlbp.datasets.manifest import read_manifest
from fastlbp.errors import InputError

CLEAN = "path,identity,session,side\né/a 1.png,001,1,left\nb/2.png,1,2,right\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "list.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return [None if column is None else list(column) for column in read_manifest(path, **options)]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\").replace("left", "L").replace("right", "Right"),
        CLEAN.replace("path,identity,session,side", '"File Name",LABEL,Session,Hand'),
        "Subject list, spring\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";;\n"),
        CLEAN + CLEAN.splitlines()[0],
    ],
)
def test_saved_forms_read_alike(read, text):
    assert read(text) == [["é/a 1.png", "b/2.png"], ["001_left", "1_right"], ["1", "2"], ["left", "right"]]


@pytest.mark.parametrize("gap", [" ", "\t", ",", "; ", "   "])
@pytest.mark.parametrize("title", ["", "Training images\n", "path label\n"])
def test_path_label_lists(read, gap, title):
    text = f"{title}./my hands/a.BMP{gap}007\n\n/data/b.png{gap}7 \n"
    assert read(text) == [["my hands/a.BMP", "/data/b.png"], ["007", "7"], None, None]


def test_labels_without_paths(read):
    assert read("identity;session\n01;a\n01;b", need_paths=False) == [None, ["01", "01"], ["a", "b"], None]
    assert read("Label\nann\nbo", need_paths=False)[1] == ["ann", "bo"]
    assert read("0\n0\n1\n", need_paths=False)[1] == ["0", "0", "1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no images"),
        ("path,identity\n", "no images"),
        ("path,who\na.png,1,2", "no header names"),
        ("a.png 1\nb.png\n", "line 2"),
        ("a.png 1 2\n", "line 1"),
        ("path,id,label\na.png,1,2", "id, label could each be the identity"),
        ("path,identity\na.png,\n", "line 2 has no identity"),
        ("path,identity\na.png,Smith, J\n", "more cells"),
        ('path,identity\na.png,"1\nb.png,2\n', "quote"),
        ("path,identity\na.png,1\n./a.png,2", "lines 2 and 3 both list a.png"),
        (CLEAN.replace("left", "0"), "side must be"),
        (CLEAN.replace(",2,", ",,"), "line 3 has no session"),
        (CLEAN.replace(",2,", ",01/02/2024,"), "YYYY-MM-DD"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_faults_name_the_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"list\.csv: .*{cause}"):
        read(text)


@pytest.mark.parametrize("need_paths", [True, False])
def test_mangled_manifests_are_read_or_refused(read, need_paths):
    rng = random.Random(0)
    loaded = 0
    for _ in range(1000):
        text = list(rng.choice([CLEAN, "a.png 1\nb.png 2\n"]))
        for _ in range(rng.randint(1, 4)):
            text[rng.randrange(len(text))] = rng.choice(["", *',;\t"\n\r \0\\.\u2028\x0c'])
        try:
            columns = read("".join(text), need_paths=need_paths)
        except InputError:
            continue
        loaded += 1
        assert len({len(column) for column in columns if column}) == 1 and all(columns[1])
    assert loaded > 20
