from types import SimpleNamespace

import numpy as np
import pytest

import fastlbp
from fastlbp.scores.reader import score_matrix
from fastlbp.store.reader import Reader


class Data(SimpleNamespace):
    def __len__(self):
        return len(self.names)


TABLE = "db/b.bmp,db/a.bmp,2\ndb/a.bmp,db/b.bmp,2\ndb/c.bmp,db/a.bmp,3\ndb/c.bmp,db/d.bmp,nan\ndb/x.bmp,db/a.bmp,5\n"


def matrix(folder, content, direction=None, **options):
    (folder / "s.csv").write_text(content)
    data = Data(names=["a.bmp", "b.bmp", "c.bmp", "d.bmp"])
    return score_matrix(folder / "s.csv", data, direction, "Mine", Reader(**options))


@pytest.mark.parametrize("memory", [None, 100])
def test_a_table_is_joined_by_path_and_mirrored(tmp_path, caplog, memory):
    found, nan, inf = matrix(tmp_path, TABLE, memory=memory), np.nan, np.inf
    expected = [[nan, 2, 3, nan], [2, nan, nan, nan], [3, nan, nan, inf], [nan, nan, inf, nan]]
    np.testing.assert_array_equal(found, expected)
    assert isinstance(found, np.memmap) == bool(memory) and "db/x.bmp" in caplog.text


def test_the_direction_comes_from_the_caller_or_the_heading(tmp_path):
    assert matrix(tmp_path, TABLE, "similarity")[0, 1] == matrix(tmp_path, "a,b,similarity\n" + TABLE)[0, 1] == -2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("d.bmp", "e.bmp"), r"Mine lacks 1 .* d\.bmp"),
        (TABLE + "db/c.bmp,db/a.bmp,4\n", r"two different scores for c\.bmp against a\.bmp"),
        (TABLE + "db/a.bmp,db/c.bmp,4\n", r"two different scores for a\.bmp against c\.bmp"),
        ("probe,reference,score,method\na.bmp,b.bmp,2,x\na.bmp,c.bmp,3,y\n", "scores of x, y"),
        ("1 0.5\n-1 0.2\n", "fastlbp rates"),
        ("s1 s1 a.bmp 0.5\n", "fastlbp rates"),
    ],
)
def test_what_cannot_be_joined_is_refused(tmp_path, content, message):
    with pytest.raises(fastlbp.InputError, match=message):
        matrix(tmp_path, content)


@pytest.mark.parametrize(("name", "pairs"), [("s.h5", "all"), ("s.csv", "cross-session")])
def test_an_export_comes_back_as_the_same_method(palm_folder, tmp_path, name, pairs):
    fastlbp.evaluate(palm_folder, "lbp", pairs=pairs, export=tmp_path / name)
    own, given = fastlbp.evaluate(palm_folder, "lbp", pairs=pairs, scores={"Again": tmp_path / name}).results
    assert (given.name, given.eer, given.hardest_impostors) == ("Again", own.eer, own.hardest_impostors)
