import pytest

from fastlbp import InputError
from fastlbp.report import document
from fastlbp.report.document import DIGESTS_FILE, check_folder, write_folder


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.name != DIGESTS_FILE}


def test_a_second_report_replaces_the_first_and_spares_other_files(tmp_path):
    (tmp_path / "roc-mine.png").write_bytes(b"mine")
    write_folder(tmp_path, {"report.html": b"1", "roc-all.png": b"1"})
    write_folder(tmp_path, {"report.html": b"2", "cmc-train-1.png": b"2"})
    assert contents(tmp_path) == {"roc-mine.png": b"mine", "report.html": b"2", "cmc-train-1.png": b"2"}


@pytest.mark.parametrize("name", ["report.html", "Roc-all.PDF", "db2-claims.tex", DIGESTS_FILE])
def test_a_foreign_or_edited_file_is_refused_at_once(tmp_path, name):
    write_folder(tmp_path, {"report.html": b"ours"})
    (tmp_path / name).write_bytes(b"theirs")
    with pytest.raises(InputError, match=name):
        check_folder(tmp_path)


def test_a_file_that_appears_during_the_run_is_spared(tmp_path):
    check_folder(tmp_path)
    (tmp_path / "record.json").write_bytes(b"theirs")
    with pytest.raises(InputError, match="record"):
        write_folder(tmp_path, {"report.html": b"ours", "record.json": b"ours"})
    assert contents(tmp_path) == {"record.json": b"theirs"}


def test_a_file_cannot_be_the_folder_or_above_it(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file" / "below"):
        with pytest.raises(InputError, match="cannot write"):
            check_folder(path)


def test_a_run_stopped_halfway_does_not_block_the_next(tmp_path, monkeypatch):
    write_folder(tmp_path, {"report.html": b"1", "record.json": b"1"})
    write = document.atomic_file

    def stopping(path):
        if path.name == "record.json":
            raise KeyboardInterrupt
        return write(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(document, "atomic_file", stopping)
        write_folder(tmp_path, {"report.html": b"2", "record.json": b"2"})
    write_folder(tmp_path, {"report.html": b"3"})
    assert contents(tmp_path) == {"report.html": b"3"}
