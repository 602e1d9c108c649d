import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastlbp import InputError
from fastlbp.datasets.dataset import landmarks_of
from fastlbp.datasets.manifest import read_landmarks, read_manifest

POINTS = np.arange(42).reshape(21, 2) * 7.5 - 20
HEADER = "path," + ",".join(f"x{point},y{point}" for point in range(21))
CELLS = ",".join(map(str, POINTS.flat))
PLAIN = f"{HEADER}\na/1.jpg,{CELLS}\na/2.jpg{',' * 42}\n"

SAVED = {
    "plain": PLAIN,
    "byte order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", " "),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".5", ",5").replace(".0", ",0"),
    "titles and empty rows": "Hands, June\n\n" + PLAIN.replace("\n", "\n,,,\n\n"),
    "other headings": PLAIN.replace("path", "File Name").replace(",x", ", X_").replace(",y", ", Y_"),
    "backslashes": PLAIN.replace("a/", ".\\a\\"),
    "a short row": PLAIN.replace("," * 42, ""),
    "NaN": PLAIN.replace("," * 42, ",NaN" * 42),
    "zeros": PLAIN.replace("," * 42, ",0" * 42),
    "no header": PLAIN.removeprefix(HEADER),
    "more columns": f",z0,{HEADER}\n0,1,a/1.jpg,{CELLS}\n1,,a/2.jpg\n",
    "two files joined": PLAIN.replace("a/2.jpg", f"{HEADER}\na/2.jpg"),
}


@pytest.mark.parametrize("name", SAVED)
def test_tables_as_people_save_them(name, tmp_path):
    (tmp_path / "points.csv").write_bytes(SAVED[name].encode())
    hands = read_landmarks(tmp_path / "points.csv")
    assert list(hands) == ["a/1.jpg", "a/2.jpg"]
    assert_array_equal(hands["a/1.jpg"], POINTS)
    assert_array_equal(hands["a/2.jpg"], np.full((21, 2), np.nan))


@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("title", ["", "Hands, June\n\n"])
def test_one_table_is_a_manifest_and_a_landmarks_file_with_the_same_names(separator, title, tmp_path):
    rows = [f"{HEADER.upper()},Subject,Image", f"./a/1.jpg,{CELLS},7,1.jpg", "", f'"b c/2.JPG",{CELLS},8,2.JPG', ",,"]
    (table := tmp_path / "both.csv").write_text(title + "\n".join(rows).replace(",", separator))
    hands = read_landmarks(table)
    assert list(hands) == ["a/1.jpg", "b c/2.JPG"]
    assert separator == " " or list(hands) == read_manifest(table).names  # spaces part only a manifest's own headings
    assert_array_equal(list(hands.values()), [POINTS, POINTS])


@pytest.mark.parametrize("table", ["photos/points.csv", "points.csv", "photos/notes/points.csv"])
def test_paths_start_where_a_manifests_would(table, tmp_path):
    images = [tmp_path.resolve() / "photos/a" / name for name in ("1.jpg", "2.jpg")]
    for path in (*images, tmp_path / table):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(PLAIN)
    assert_array_equal(landmarks_of(images, tmp_path / table), [POINTS, POINTS * np.nan])


def test_columns_are_read_by_their_names(tmp_path):
    header = ",".join(f"{point}_{axis}" for axis in "xy" for point in range(21))
    (tmp_path / "points.csv").write_text(f"{header},where\n{','.join(map(str, POINTS.T.flat))},1.png\n")
    assert_array_equal(read_landmarks(tmp_path / "points.csv")["1.png"], POINTS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no header"),
        ("path,identity\n1.jpg,7\n", "no header"),
        (HEADER, "lists no images"),
        (PLAIN.replace("y20", "z20"), "not so for y20"),
        (PLAIN.replace("-12.5", "abc"), "line 2: y0 is not a number"),
        (PLAIN.replace("-12.5", "inf"), "line 2: y0 is inf"),
        (PLAIN.replace("-12.5", "1e160"), "line 2: .* far outside"),
        (f"{HEADER}\n1.jpg,734" + ',"1,465"' * 41, "line 2: 1,465 may be thousands"),
        (PLAIN.replace("a/2.jpg", "a/1.jpg"), "lines 2 and 3 both list a/1.jpg"),
        (f"{PLAIN},{CELLS}", "line 4 has no path"),
        (f"{HEADER}\n1.jpg,{','.join(map(str, POINTS.ravel() / 280))}", "line 2: .* normalised to 0–1"),
        ("\0", "UTF-8"),
    ],
)
def test_faults_are_named(text, words, tmp_path):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(InputError, match=rf"points\.csv: .*{words}"):
        read_landmarks(tmp_path / "points.csv")
