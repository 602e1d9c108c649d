import json
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner

import fastlbp
from fastlbp import InputError, rate_files
from fastlbp.datasets import tables
from fastlbp.scores import reader
from tests.cli.running import document, refusal, text

LABELS = np.repeat(["1", "01", "NA", '=a,"b"', "手", "#6", "g", "h"], 5)
NAMES = [f"+{row} a.bmp" for row in range(40)]
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(40, 8)) + np.repeat(np.eye(8), 5, axis=0) * 3
PAIRS = [(f"s{i // 3}", f"s{j // 3}", f"{i}.bmp", f"{j}.bmp") for i in range(18) for j in range(i)]
SCORES = (RANDOM.normal(size=len(PAIRS)) + [2 * (a == b) for a, b, _, _ in PAIRS]).round(4)
MATED = np.array([a == b for a, b, _, _ in PAIRS])
EXPECTED = fastlbp.rates(SCORES[MATED], SCORES[~MATED], similarity=True)
HEADER = "probe_subject_id,probe_template_id,bio_ref_subject_id,bio_ref_template_id,score\n"


def written(form, head=""):
    rows = zip(PAIRS, SCORES, MATED, strict=True)
    return head + "".join(form.format(*pair, s=s, d=-s, m=2 * m - 1, t=m) + "\n" for pair, s, m in rows)


BOB = written("{0},{2},{1},{3},{s}", HEADER)
FOUR = written("{1} {0} {2} {s}")


def export(path, features=FEATURES, **keywords):
    with fastlbp.export_scores(path, None, LABELS, NAMES) as sink:
        return fastlbp.verify(features, LABELS, metric="euclidean", export=sink, intervals=True, **keywords)


def rated(folder, content, **keywords):
    (folder / "s.txt").write_bytes(content.encode())
    return rate_files(folder / "s.txt", intervals=False, **keywords).results[0]


def assert_same(found, expected):
    assert (found.genuine_pairs, found.impostor_pairs) == (expected.genuine_pairs, expected.impostor_pairs)
    assert [found.fnmr_at(fmr) for fmr in (0, 0.01, 0.1)] == [expected.fnmr_at(fmr) for fmr in (0, 0.01, 0.1)]
    assert (found.eer, found.eer_acquired) == pytest.approx((expected.eer, expected.eer_acquired), abs=1e-14)
    assert found.d_prime == pytest.approx(expected.d_prime, rel=1e-5)


@pytest.mark.parametrize("name", ["s.h5", "s.txt", "s.csv"])
@pytest.mark.parametrize("pairs", ["all", "best-template"])
def test_our_exports_give_back_the_figures_of_verify(tmp_path, monkeypatch, name, pairs):
    monkeypatch.setattr(reader, "_CHARACTERS_A_BLOCK", 1000)
    monkeypatch.setattr(tables, "_CELLS_A_BLOCK", 10)
    failing = FEATURES * (np.arange(40) != 7)[:, np.newaxis]
    expected = export(tmp_path / name, failing, pairs=pairs, sessions=np.arange(40) % 2)
    (found,) = rate_files(tmp_path / name).results
    assert_same(found, expected)
    assert found.summary().keys() <= expected.summary().keys()
    if name != "s.txt":
        assert found.eer_interval == pytest.approx(expected.eer_interval, abs=0.005)
        assert pairs != "all" or found.fta == pytest.approx(expected.fta)


@pytest.mark.parametrize(
    "content",
    [
        BOB,
        FOUR,
        written("{1} {3} {0} {2} {s}"),
        FOUR.replace("s", ""),
        written("{m} {s}"),
        written("{s},{t}"),
        written("{m:.18e} {s:.18e}", "# label score\n"),
        written("{t};{d}", "Genuine;Distance\n"),
        written("{2},{3},{t},{s}", "a,b,same,similarity\n"),
        written("7,{s},{0},{1},x", ",score,probe_reference_id,bio_ref_reference_id,probe_sex\n"),
        written('"{0}";"{2}";"{1}";"{3}";"{s}";', HEADER.upper().replace(",", ";")),
        written("{0};{2};{1};{3};{s}", HEADER.replace(",", ";")).replace(".", ","),
        written("  {1}\t {0} {2}  {s} \n", "Run 3\n\n"),
        written("{m} {s}", "Results 2024\nlabel score\n").replace(".", ",").replace("-", "−"),
        "\ufeffScores, run 2\r\n,,,,\r\n" + BOB.replace("\n", "\r\n,,,,\r\n"),
        BOB.replace("\n", "\r").replace(",", "\t"),
        BOB.replace("\ns4", f"\n{HEADER}# more\ns4", 1).rstrip(),
    ],
    ids=range(17),
)
def test_files_as_people_save_them(tmp_path, content):
    assert_same(rated(tmp_path, content), EXPECTED)


@pytest.mark.parametrize("missing", ["nan", "NaN", "", "None", "-inf"])
def test_a_pair_with_no_score_is_a_rejection(tmp_path, missing):
    found = rated(tmp_path, BOB.replace(HEADER, f"{HEADER}s0,0.bmp,s0,9.bmp,{missing}\n"))
    assert_same(found, fastlbp.rates([*SCORES[MATED], -np.inf], SCORES[~MATED], similarity=True))
    assert found.doubts == ["Pairs with no finite score, which count as rejections: 1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no scores"),
        (FOUR + "a b c 0.5x\n", "line 154: the score '0.5x'"),
        ("a b c 0.5x\n" + FOUR, "line 1: the score '0.5x'"),
        (FOUR + "a b 0.5\n", "line 154 has 3 cells"),
        (BOB + "a,b,c,d,0,5\n", "line 155 has 6 cells"),
        (BOB + ",b,c,d,0.5\n", "line 155 has no value in probe_subject_id"),
        (FOUR + "a b c 1,234\n", "line 154: 1,234 may be thousands"),
        (FOUR + "a b c inf\n", "infinite score on line 154"),
        (BOB.replace(HEADER, f"{HEADER}a,b,c,d,#DIV/0!\n"), "line 2: the score '#DIV/0!'"),
        (written("{m} {s}") + "2 0.5\n", "line 154: '2' should say"),
        (written("{m} {d}"), 'direction="distance"'),
        (written("{2},{3},{s}"), "which pairs are genuine"),
        (written("{s}"), "one list"),
        (written("{s}", "genuine\n"), "one list"),
        (written("7,{m}", ",genuine\n"), "one list"),
        (written("1 {s}"), "no impostor"),
        (written("-1 {s}"), "no genuine"),
        (written("a b c d e f {s}"), "no known order"),
        (BOB.encode("utf-16").decode("latin-1"), "UTF-8"),
    ],
    ids=range(19),
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"s\.txt: .*{message}"):
        rated(tmp_path, content)


@pytest.mark.parametrize("form", ["{}", "a.bmp b.bmp {}", "{},"])
@pytest.mark.parametrize("names", [("x_true", "x_false"), ("Genuine", "Impostor"), ("gen/x", "imp/x")])
def test_two_lists_are_paired_by_name(tmp_path, names, form):
    paths = [tmp_path / f"{name}.txt" for name in names]
    for path, scores in zip(paths, (SCORES[MATED], SCORES[~MATED]), strict=True):
        path.parent.mkdir(exist_ok=True)
        lines = "\n".join(map(form.format, scores))
        path.write_text(lines.replace(".", ",") if form == "{}" else lines)
    assert_same(rate_files(paths[::-1]).results[0], EXPECTED)
    assert_same(rate_files(genuine=paths[0], impostor=paths[1]).results[0], EXPECTED)


def test_a_sorted_list_is_streamed_and_keeps_its_distribution(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_CHARACTERS_A_BLOCK", 1 << 14)
    genuine, peaks = np.linspace(5, 6, 50), []
    np.savetxt(tmp_path / "a-genuine.txt", genuine)
    for repeats in (1, 20, 400):
        impostor = np.repeat(np.arange(4000, 0, -4) / 1000, repeats)
        (tmp_path / "a-impostor.txt").write_text("\n".join(map(str, impostor.tolist())))
        tracemalloc.start()
        (found,) = rate_files(tmp_path / "a.txt").results
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert rate_files((tmp_path / "a.txt", "similarity")).record["parameters"]["files"] == [["a.txt", "similarity"]]
    assert peaks[2] < peaks[1] + 500_000 and found.fmr_at(1) == pytest.approx(0.75, abs=0.01)


def test_a_table_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCKS_JOINED", 2)
    peaks = []
    for repeats in (1, 10, 100):
        (tmp_path / "s.csv").write_text(BOB + "s0,0.bmp,s1,3.bmp,0.5\n" * 200 * repeats)
        tracemalloc.start()
        rate_files(tmp_path / "s.csv", intervals=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 100_000


def test_the_command_sets_files_side_by_side(tmp_path):
    first, second = export(tmp_path / "lobp.csv"), export(tmp_path / "<b>.h5", FEATURES[:, :5])
    (tmp_path / "other.txt").write_text(written("{1} {0} {2} {d}"))
    files = tmp_path / "lobp.csv", tmp_path / "<b>.h5", f"{tmp_path}/other.txt:distance"
    found = document("rates", *files, "--out", tmp_path / "out", "--title", "<i>Mine")
    assert [one["direction"] for one in found["results"]] == ["similarity", "distance", "distance"]
    (difference,) = found["differences"]
    assert (difference["first"], difference["second"]) == ("lobp", "<b>")
    assert difference["interval"] == pytest.approx(first.resampled.difference(second.resampled), abs=0.01)
    page, record = ((tmp_path / "out" / name).read_text("utf-8") for name in ("report.html", "record.json"))
    assert "<h1>&lt;i&gt;Mine" in page and "<b>" not in page and str(tmp_path) not in page + record
    assert json.loads(record)["results"] == found["results"]


def test_the_command_states_the_direction_and_names_its_options(tmp_path):
    (path := tmp_path / "s.txt").write_text(FOUR)
    assert "Mine: format four columns, 6 identities. Each score is a similarity" in text(
        "rates", path, "--names", "Mine"
    )
    assert "--direction similarity" in refusal("rates", path, "--direction", "distance")
    assert "--names" in refusal("rates", path, "--names", "a,b")
    assert "--impostor" in refusal("rates", "--genuine", path)
    assert "--title belongs to --out" in refusal("rates", path, "--title", "")
    assert "No such file" in refusal("rates", tmp_path / "none.txt")


def test_the_benchmark_agrees_with_pyeer(monkeypatch):
    pytest.importorskip("pyeer.eer_info")
    from bench import score_files as bench

    monkeypatch.setattr(bench, "python", lambda *words: "0" if words[0] == "-c" else text(*words[2:]))
    *_, ours, theirs = CliRunner().invoke(bench.main, "--tiny", catch_exceptions=False).output.splitlines()[-2].split()
    assert float(ours) == pytest.approx(float(theirs), abs=1)
