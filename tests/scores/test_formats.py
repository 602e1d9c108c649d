"""Score files as other programs write them give the rates of the scores in them, or a request for `columns=`."""

import io
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastlbp
from fastlbp import InputError, rate_files
from fastlbp.datasets import tables
from fastlbp.scores.reader import TextScores
from tests.cli.running import document, refusal

RANDOM = np.random.default_rng(1)
GENUINE, IMPOSTOR = RANDOM.normal(700, 100, 120).astype(int), RANDOM.normal(450, 100, 480).astype(int)
EXPECTED = (120, 480, pytest.approx(fastlbp.rates(GENUINE, IMPOSTOR, similarity=True).eer))


def figures(result):
    return result.genuine_pairs, result.impostor_pairs, result.eer


def rows(form, header=""):
    """k is the row, g its mark, s its score and f that as a fraction; a and b are identities, and i and j images."""
    lines = [header] * bool(header)
    for k, s in enumerate([*GENUINE, *IMPOSTOR]):
        g = int(k < len(GENUINE))
        fields = {"a": k % 30, "b": (k + 1 - g) % 30, "i": k // 25, "j": k % 25, "t": k * 7 % 11 / 9}
        lines.append(form.format(k=k, g=g, s=s, f=s / 1000, w="target" if g else "nontarget", **fields))
    return "\n".join(lines) + "\n"


def saved(array, **keywords):
    np.savetxt(text := io.StringIO(), array, **keywords)
    return text.getvalue()


@pytest.fixture
def table(tmp_path):
    def table(content, **keywords):
        (tmp_path / "s.csv").write_text(content, "utf-8")
        return rate_files(tmp_path / "s.csv", direction="similarity", intervals=False, **keywords).results[0]

    return table


@pytest.fixture
def lists(tmp_path):
    def lists(write, **keywords):
        for kind, scores in (("genuine", GENUINE), ("impostor", IMPOSTOR)):
            (tmp_path / f"s-{kind}.csv").write_text(write(scores), "utf-8")
        return rate_files(tmp_path / "s.csv", **keywords).results[0]

    return lists


LISTS = {
    "a row": lambda s: saved([s / 1000], delimiter=","),
    "a row of whole numbers": lambda s: ",".join(map(str, s)),
    "a row with decimal commas": lambda s: saved([s / 10], fmt="%.1f", delimiter=";").replace(".", ","),
    "a matrix": lambda s: saved(s.reshape(-1, 10) / 1000, fmt="%g"),
    "a matrix of whole numbers": lambda s: saved(s.reshape(-1, 10), fmt="%d", delimiter="\t"),
    "a data frame": lambda s: pd.DataFrame(s.reshape(-1, 10) / 1000).to_csv(),
    "a data frame without its index": lambda s: pd.DataFrame(s.reshape(-1, 10)).to_csv(index=False),
    "a matrix of R": lambda s: pd.DataFrame(s.reshape(-1, 6) / 1000, columns=[f"V{k + 1}" for k in range(6)]).to_csv(),
    "a table of MATLAB": lambda s: "Var1,Var2,Var3,Var4,Var5,Var6\n" + saved(s.reshape(-1, 6) / 1000, delimiter=","),
    "a series": lambda s: pd.Series(s).to_csv(),
    "a series without its index": lambda s: pd.Series(s).to_csv(index=False),
    "a named series": lambda s: pd.Series(s, name="lobp").to_csv(),
    "pairs and distances": lambda s: "pair,distance\n" + "".join(f"{k},{1100 - v}\n" for k, v in enumerate(s)),
    "a column after the score": lambda s: "score time\n" + "".join(f"{v} {k / 7}\n" for k, v in enumerate(s)),
    "pairs and values": lambda s: "Run 3\nscore,pair\n" + "".join(f"{v},{k}\n" for k, v in enumerate(s)),
    "numbered pairs": lambda s: "".join(f"{k} {k + 1} {v / 1000}\n" for k, v in enumerate(s)),
    "a title like a header": lambda s: "Similarity of LOBP\n" + "".join(f"7 8 {v / 1000}\n" for v in s),
    "a title as wide as the header": lambda s: "Genuine scores\nscore\ttime\n" + "".join(f"{v}\t0.5\n" for v in s),
    "comments and quotes": lambda s: "# run 3\n" + "".join(f'"{v}"\n\n#\n' for v in s),
}


@pytest.mark.parametrize("kind", LISTS)
def test_lists(lists, kind):
    assert figures(lists(LISTS[kind])) == EXPECTED


@pytest.mark.parametrize("separator", ", \t")
def test_a_row_that_is_too_long_to_hold_is_streamed(lists, monkeypatch, separator):
    monkeypatch.setattr(tables, "MAX_LINE", 1020)
    assert figures(lists(lambda s: saved([s / 1000], delimiter=separator))) == EXPECTED


@pytest.mark.parametrize(
    ("write", "columns"),
    [
        (lambda s: saved(s.reshape(-1, 3) / 1000), "score,score,score"),
        (lambda s: "".join(f"a.bmp b.bmp {v / 1000} {k / 7}\n" for k, v in enumerate(s)), "-,-,score,-"),
        (lambda s: "".join(f"{k},{v}\n" for k, v in enumerate(s)), "-,score"),
        (lambda s: "Run A\n" + "".join(f"{k},{v}\n" for k, v in enumerate(s)), "-,score"),
        (lambda s: "".join(f"{k // 9} {k % 9} 3 4 1 {v}\n" for k, v in enumerate(s)), "-,-,-,-,-,score"),
        (lambda s: "lobp,time\n" + "".join(f"{v},{k / 7}\n" for k, v in enumerate(s)), ["score", "-"]),
    ],
)
def test_lists_that_need_their_columns_named(lists, write, columns):
    with pytest.raises(InputError, match="columns="):
        lists(write)
    assert figures(lists(write, columns=columns)) == EXPECTED


def test_a_faulty_first_score_is_no_title(lists):
    with pytest.raises(InputError, match="line 1: the score '#DIV/0!'"):
        lists(lambda s: "#DIV/0!\n" + saved(s))


def test_a_first_score_of_zero_is_not_dropped_unseen(lists):
    with pytest.raises(InputError, match="both lists begin with 0"):
        lists(lambda s: saved([0, 5, 0, *s], fmt="%d"))
    assert lists(lambda s: saved([0, *s], fmt="%d"), columns="score").genuine_pairs == 121


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("probe_id,gallery_id,genuine,score", "{i},{j},{g},{s}"),
        ("probe_id,gallery_id,score", "{a},{b},{s}"),
        ("label,cos,time", "{g},{f},{t}"),
        ("quality_score,lobp_score,is_same,fold", "{t},{f},{g},1"),
        ("note,subject1,subject2,x,score", '"wet\nhand",{a},{b},x{k},{s}'),
        ("label,lobp", "{g},{f}"),
        ("score,match,actual", "{f},1,{g}"),
        ("score,same,genuine", "{f},1,{g}"),
        ("score,same,class", "{f},{g},{a}"),
        ("enrol test label score", "{i} {j} {w} {f}"),
        ("", "{i} {j} {w} {f}"),
        ("", "{g} {k}.bmp x{k}.bmp {f}"),
        ("", "{b} {a} {k} {f}"),
        (",0,1", "{k},{g},{f}"),
        ("0,1", "{g}.0,{f}"),
        ("probe_subject_id,bio_ref_subject_id,score", "Zoë{a},ZOE\u0308{b},{s}"),
        ("subject1,subject2,score,genuine", "{a}.0,{b},{s},{g}"),
    ],
)
def test_tables(table, header, form):
    assert figures(table(rows(form, header))) == EXPECTED


@pytest.mark.parametrize(
    ("header", "form", "columns"),
    [
        ("", "{i} {j} {g} {f}", "-,-,genuine,score"),
        ("", "{i} {j} {f} {g}", "-,-,score,genuine"),
        ("", "{g} {i} {j} {f}", "genuine,-,-,score"),
        ("", "{g} p{i} r{j} {f}", "genuine,probe,reference,score"),
        ("", "{k},{i},{j},{g},{f}", "-,-,-,genuine,score"),
        ("", "{a} {b} {f} {t}", "probe_identity,reference_identity,score,-"),
        ("", "{a} {b} {f}", "probe_identity,reference_identity,score"),
        ("label,lobp,time", "{g},{f},{t}", "genuine,score,-"),
        ("label,score,distance", "{g},{f},{t}", "genuine,score,-"),
        ("flag,score", "{g},{f}", "genuine,score"),
        ("score,same,label", "{f},1,{g}", "score,-,genuine"),
    ],
)
def test_tables_that_need_their_columns_named(table, header, form, columns):
    with pytest.raises(InputError, match="columns="):
        table(rows(form, header))
    assert figures(table(rows(form, header), columns=columns)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (rows("a{k}.bmp,b{k}.bmp,{g}", "probe,reference,genuine"), "none of its columns is headed score"),
        (rows("{i},{j},{s}", "probe_id,gallery_id,score"), "may stand for images"),
        (
            rows("{a},{b},1,{s}", "subject1,subject2,genuine,score"),
            "line 122 has a mark that its identities contradict",
        ),
        (rows("a{a}.bmp,b{b}.bmp,{g},{s}"), r"two different scores for a0\.bmp against b0\.bmp"),
        ("1;734\n1;1.465\n0;512\n", "1.465 may be thousands"),
        (rows("s{b} s{a} p{k} {f}", "Results of run 3"), "line 1 may be a title"),
    ],
    ids=range(6),
)
def test_tables_that_cannot_be_rated(table, content, cause):
    with pytest.raises(InputError, match=cause):
        table(content)


@pytest.mark.parametrize(
    "content",
    [
        rows("{a},,{b},{s}", "probe_subject_id,probe_attack_type,bio_ref_subject_id,score") + "1,print,1,900\n" * 7,
        rows("s{b} s{a} p{k} {s}") + "s1 attack/print p 900\n" * 7,
    ],
    ids=["csv", "four columns"],
)
def test_attacks_are_left_out(table, content):
    result = table(content)
    assert figures(result) == EXPECTED and result.doubts == ["Rows of presentation attacks, which are left out: 7"]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("genuine,scroe", "cannot use 'scroe'"),
        ("genuine,-", "must name one"),
        ("genuine,-,score", "3 cells"),
        (3, "not 3"),
    ],
)
def test_wrong_columns_are_refused(table, columns, cause):
    with pytest.raises(InputError, match=cause):
        table(rows("{g},{s}", "genuine,score"), columns=columns)


def test_the_command_takes_columns(tmp_path):
    (path := tmp_path / "trials.txt").write_text(rows("{i} {j} {g} {f}"))
    assert "--columns" in refusal("rates", path)
    assert document("rates", path, "--columns", "-,-,genuine,score")["results"][0]["eer"] == EXPECTED[2]


@pytest.mark.parametrize(
    "cell", ["1" * 20_000, "1" * 20_000 + "x", "0." + "1" * 200_000, "x" * 2_000_000], ids=range(4)
)
def test_a_very_long_cell_is_refused_quickly(table, lists, cell):
    start = time.process_time()
    for content in (f"1 {cell}\n" + rows("{g} {s}"), rows("{g},{s}", "genuine,score") + f"1,{cell}\n"):
        with pytest.raises(InputError):
            table(content)
    with pytest.raises(InputError):
        lists(lambda s: saved(s) + cell)
    assert time.process_time() - start < 3


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(["{!r}", "{:.17e}"]))
def test_numbers_are_read_exactly(tmp_path_factory, values, form):
    (path := tmp_path_factory.mktemp("scores") / "s.txt").write_text("\n".join(map(form.format, values)))
    assert np.concatenate([block.scores for block in TextScores(path, is_list=True).blocks()]).tolist() == values


@pytest.mark.parametrize("separator", " \t,")
@pytest.mark.parametrize(("header", "form"), [('"score" "label"', "{f} {g}"), ('"id1" "id2" "score"', "{a} {b} {f}")])
def test_r_gives_the_numbers_of_its_rows_no_heading(table, separator, header, form):
    assert figures(table(rows('"{k}" ' + form, header).replace(" ", separator))) == EXPECTED


def test_two_lists_side_by_side_are_named_as_the_cause(table):
    with pytest.raises(InputError, match="side by side"):
        table(rows("{f},{t}", "Genuine,Impostor"))


def test_the_options_of_intervals_are_refused_without_identities(tmp_path):
    (path := tmp_path / "s.csv").write_text(rows("{g},{f}", "genuine,score"))
    assert "--intervals needs the identities" in refusal("rates", path, "--intervals")
    assert "--seed changes nothing" in refusal("rates", path, "--seed", "3")


def test_a_cell_too_many_is_not_taken_for_a_row_number(table):
    assert figures(table(rows('"{g}","{f}",', '"label","score"'))) == EXPECTED
    with pytest.raises(InputError, match="has 3 cells"):
        table(rows("0,{s},{g}", '"score","label"'))


def two_methods(form, header):
    """The second method has another scale, so pooled scores would have a far higher EER."""
    second = rows("bocv," + form.replace("{s}", "{f}")).replace("bocv", "BOCV", 9)
    return rows("lobp," + form, header) + second


@pytest.mark.parametrize(
    ("form", "header", "columns"),
    [
        ("{g},{s}", "method,genuine,score", None),
        ("{g},{s}", "Model Name,genuine,score", None),
        ("{g},{s}", "", "method,genuine,score"),
        ("Tongji,{a},{b},{s}", "algorithm,dataset,subject1,subject2,score", None),
    ],
)
def test_each_method_of_a_table_is_rated_by_itself(tmp_path, form, header, columns):
    (tmp_path / "s.csv").write_text(two_methods(form, header))
    results = rate_files(tmp_path / "s.csv", columns=columns, intervals=False).results
    assert [(result.name, figures(result)) for result in results] == [("lobp", EXPECTED), ("BOCV", EXPECTED)]


def test_methods_in_two_lists_and_methods_that_cannot_be_told_apart(tmp_path, lists, table):
    first = lists(lambda s: "system,score\n" + "".join(f"a,{v}\nb,{v / 9}\n" for v in s))
    assert (first.name, figures(first)) == ("a", EXPECTED)
    with pytest.raises(InputError, match="only one of its two lists"):
        lists(lambda s: "system,score\n" + "".join(f"a,{v}\nb{len(s)},{v}\n" for v in s))
    for content in (rows("{k},{g},{s}", "run,genuine,score"), rows(",{g},{s}", "method,genuine,score\nlobp,1,5")):
        with pytest.raises(InputError, match="is rated by itself"):
            table(content)
        assert table(content, columns="-,genuine,score").impostor_pairs == 480
