import numpy as np
import pytest

from fastlbp import InputError
from fastlbp.datasets.manifest import read_pair_list

NAMES, LABELS = ["a/1.png", "a/2.png", "é/1.png"], np.array(["a", "a", "é"])
SPELLINGS = ["1 0", "1.0 -1.0", "yes no", "Y N", "TRUE FALSE", "same diff", "mated non-mated", "target nontarget"]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "pairs.csv").write_text(text.format(*NAMES), "utf-8")
        return read_pair_list(tmp_path / "pairs.csv", NAMES, LABELS).tolist()

    return read


@pytest.mark.parametrize("header", ["", "probe,reference,genuine\n", "a,b,verdict\n"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_third_column_is_checked_in_any_spelling(read, header, spelling):
    yes, no = spelling.split()
    assert read(f"{header}{{0}},{{1}},{yes}\n{{0}},{{2}},{no}") == [[0, 1], [0, 2]]
    with pytest.raises(InputError, match="says two hands, but the labels are a and a"):
        read(f"{header}{{0}},{{1}},{no}\n{{0}},{{2}},{no}")


@pytest.mark.parametrize(
    "text",
    [
        "fold,a,b\n1,{0},{1}\n1,{0},{2}",
        "a b fold same\n{0} {1} 0 1\n{0} {2} 1 0",
        "genuine,reference,probe\n1E+00,{1},{0}\n0E+00,{2},{0}",
        "a,b,note\n{0},{1},wet\n{0},{2},no",
        "# pairs\n{0}\t{1}\n\n{0}\te\u0301/1.png\t0\n",
    ],
)
def test_other_columns_are_ignored(read, text):
    assert read(text) == [[0, 1], [0, 2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{0},{1},maybe", "line 1: 'maybe' should say"),
        ("{0},{1},1,0", "needs a header"),
        ("a,b,fold,same\n{0},{1},1,0", "line 2 says two hands"),
    ],
)
def test_what_cannot_be_checked_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_pair_that_is_listed_twice_is_named(read, caplog):
    assert len(read("{0} {1}\n{1} {0}")) == 2 and "pairs again" in caplog.text
