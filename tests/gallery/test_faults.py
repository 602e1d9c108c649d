"""Each fault is caused for real, in child processes."""

import multiprocessing
import shutil
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import numpy as np
import pytest

from fastlbp import Gallery, GalleryError, InputError
from tests.faults.processes import die, exit_code, forked, needs_fork, wait_until
from tests.gallery.hands import crowd, door, name, palm_features, palms

pytestmark = needs_fork


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Two blocks. Making it also compiles all that a child needs."""
    with Gallery.create(path := tmp_path_factory.mktemp("door") / "door.db", "bocv") as gallery:
        gallery.enrol(name(0), palms()[0, :2])
        gallery.enrol(name(1), palms()[1, :2])
        gallery.enrol_database(crowd(130))
        gallery.enrol_database(palm_features([2], gallery.method), check=False)
        assert gallery.identify(palms()[0, 1]).identity == name(0)
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copy(original, tmp_path / "door.db")


def sound(path):
    """Its identities, once it has passed every check."""
    with Gallery.open(path) as gallery:
        gallery.check()
        assert gallery.identify(palms()[0, 1]).identity == name(0)
        return set(gallery.identities)


def test_a_writer_killed_at_any_time_loses_nothing_acknowledged(path):
    done = multiprocessing.get_context("fork").RawValue("i", 0)

    def write():
        with Gallery.open(path, cache=False) as gallery:
            for step in count(done.value):
                if step % 3 == 2:
                    gallery.remove(f"new{step - 2}-0000")
                else:
                    gallery.enrol_database(crowd(1, 2, 100 + step, f"new{step}"))
                done.value = step + 1

    def after(steps):
        return start | {f"new{k}-0000" for k in range(steps) if k % 3 == 1 or (k % 3 == 0 and k + 2 >= steps)}

    start, journal, rng = sound(path), path.with_name("door.db-journal"), np.random.default_rng(0)
    for trial in range(16):
        target = done.value + 1
        with forked(write):
            wait_until(lambda: done.value >= target)  # noqa: B023
            if trial % 2:
                wait_until(journal.exists)
            time.sleep(rng.uniform(0, 0.002 if trial % 2 else 0.03))
        found = sound(path)
        assert found in (after(done.value), after(done.value + 1))
        done.value += found != after(done.value)


def limit_files(size, on_excess):
    import resource

    signal.signal(signal.SIGXFSZ, on_excess)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.mark.parametrize("change", ["enrol", "remove"])
def test_a_writer_killed_all_through_a_commit(path, original, change):
    """The kernel kills the child as it first writes past a limit: in the journal, or half-way through the file."""

    def write(size):
        with Gallery.open(path, cache=False) as gallery:
            limit_files(size, signal.SIG_DFL)
            gallery.enrol_database(crowd(130, 1, 1, "new")) if change == "enrol" else gallery.remove(name(1))

    before, torn = sound(path), 0
    for size in range(0, 1 << 21, 40_000):
        with forked(write, size) as child:
            if (code := exit_code(child)) == 0:
                break
        torn += path.read_bytes() != original.read_bytes()
        assert code == -signal.SIGXFSZ and sound(path) == before
    assert sound(path) != before and (torn or change == "remove")


def test_a_killed_creation_leaves_no_gallery(tmp_path, original):
    def create():
        limit_files(20_000, signal.SIG_DFL)
        Gallery.create(tmp_path / "new.db", "bocv")

    with forked(create) as child:
        assert exit_code(child) == -signal.SIGXFSZ
    with Gallery.create(tmp_path / "new.db") as gallery:
        assert len(gallery) == 0


@pytest.mark.parametrize("room", [0, 0.2, 1.0])
def test_a_full_disk_changes_nothing_and_can_be_tried_again(path, room):
    def write():
        with Gallery.open(path) as gallery:
            limit_files(int(room * path.stat().st_size), signal.SIG_IGN)
            with pytest.raises(GalleryError, match="disk is full"):
                gallery.enrol_database(crowd(200, 1, 1, "lost"))
            assert set(gallery.identities) == before and gallery.identify(palms()[0, 1]).identity == name(0)
            limit_files(1 << 30, signal.SIG_IGN)
            gallery.enrol("kept", palms()[9, :2])

    before = sound(path)
    with forked(write) as child:
        assert exit_code(child) == 0
    assert sound(path) == before | {"kept"}


def test_two_writers_and_a_reader(path):
    def write(writer):
        with Gallery.open(path, cache=False) as gallery:
            with suppress(InputError):  # only one may have this hand
                gallery.enrol(f"twin-{writer}", palms()[9, writer])
            for step in range(8):
                gallery.enrol_database(crowd(2, 1, 100 * writer + step + 1, f"new{writer}{step}"))
                gallery.remove(f"crowd-{10 * writer + step:04d}")

    before = sound(path)
    with forked(write, 0) as first, forked(write, 1) as second, Gallery.open(path) as reader:
        while first.is_alive() or second.is_alive():
            assert reader.identify(palms()[2, 1]).identity == name(2)
            assert sum(one.startswith("new") for one in reader.identities) % 2 == 0
            time.sleep(0.005)
        assert exit_code(first) == exit_code(second) == 0
        found = set(reader.identities)
        assert reader.identify(palms()[9, 0]).identity in ("twin-0", "twin-1")
    assert found == sound(path) and len(found - before) == 33 and len(before - found) == 16


def test_a_reader_is_not_held_up_by_a_write_and_does_not_see_it(path):
    started = multiprocessing.get_context("fork").Event()

    def write():
        with Gallery.open(path) as gallery, gallery._writing() as members:
            members.drop(members.rows_of(name(0)))
            started.set()
            time.sleep(300)
            die()

    with forked(write):
        assert started.wait(300) and name(0) in sound(path)
    assert name(0) in sound(path)


def test_a_reader_sees_a_removal_at_once(path):
    with Gallery.open(path) as reader, Gallery.open(path) as writer:
        assert reader.identify(palms()[1, 1]) and reader.verify(name(1), palms()[1, 1])
        writer.remove(name(1))
        assert not reader.identify(palms()[1, 1]) and not reader.verify(name(1), palms()[1, 1])


def test_a_replaced_file_is_not_answered_from_memory(path, original):
    with Gallery.open(path) as reader:
        assert reader.identify(palms()[1, 1])
        shutil.copy(original, path.with_name("backup.db")).replace(path)
        with pytest.raises(GalleryError, match="replaced"):
            reader.identify(palms()[1, 1])


def test_a_writer_that_waits_too_long_says_so(path, monkeypatch):
    monkeypatch.setattr("fastlbp.gallery.file._WAIT_SECONDS", 0.05)
    with Gallery.open(path) as gallery, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(GalleryError, match="another process"):
            gallery.remove(name(1))


def test_threads_share_a_gallery(tmp_path):
    def work(person):
        gallery.enrol(name(person), palms()[person, :2])
        return gallery.identify(palms()[person, 1]).identity

    with Gallery.create(tmp_path / "door.db") as gallery, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(3, 9))) == list(map(name, range(3, 9)))


def test_damage_is_reported_or_changes_nothing(path):
    def answers():
        with Gallery.open(path) as gallery:
            return [gallery.identities, *(gallery.identify(palms()[person, 1], k=2) for person in (2, 20))]

    whole, expected, rng, reported = path.read_bytes(), answers(), np.random.default_rng(0), 0
    page_heads = [page + at for page in range(0, len(whole), 1 << 14) for at in (3, int(rng.integers(12)))]
    places = [*range(16, 108, 4), *page_heads, *rng.integers(0, len(whole), 60), *range(15_900, 1 << 14, 24)]
    versions = [whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :] for at in places]
    versions += [whole[:size] for size in range(0, len(whole), 50_000)]
    for version in versions:
        path.write_bytes(version)
        try:
            assert answers() == expected
        except InputError as error:
            reported += 1
            assert "door.db" in str(error)
    assert reported > len(versions) / 4


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE blocks SET labels = CAST(replace(labels, 'person-01', 'person-20') AS BLOB)",
        "UPDATE blocks SET templates = zeroblob(length(templates))",
        "UPDATE blocks SET digests = NULL",
        "DELETE FROM blocks WHERE id = 1",
        "UPDATE state SET nearest = substr(nearest, 25)",
        "UPDATE settings SET json = CAST(replace(json, '\"shift\": 3', '\"shift\": 9') AS BLOB)",
        "DELETE FROM state",
    ],
)
def test_a_changed_record_is_damage(path, change):
    with Gallery.open(path) as running:
        assert running.identify(palms()[1, 1])
        with closing(sqlite3.connect(path)) as db, db:
            assert db.execute(change).rowcount
        with pytest.raises(GalleryError, match="damaged"), Gallery.open(path) as gallery:
            gallery.identify(palms()[1, 1])
        with pytest.raises(GalleryError, match="damaged"):
            running.check()


def gallery_of(path, people, method="bocv"):
    door(path, 0, method=method).close()
    with Gallery.open(path) as gallery:
        gallery.enrol_database(palm_features(people, gallery.method))
    return path


@pytest.mark.parametrize("mode", ["delete", "wal"])
@pytest.mark.parametrize("first", ["read", "write"])
def test_a_file_that_is_copied_over_is_read_again(tmp_path, mode, first):
    """The two files have had as many changes, so SQLite's own counter cannot tell them apart."""
    path, other = gallery_of(tmp_path / "door.db", [0, 1, 2]), gallery_of(tmp_path / "new.db", [1, 2, 3])
    for file in (path, other):
        with closing(sqlite3.connect(file)) as db:
            db.execute(f"PRAGMA journal_mode = {mode}")
    with Gallery.open(path) as gallery:
        assert gallery.identify(palms()[0, 1])
        shutil.copy2(other, path)
        assert first == "write" or not gallery.identify(palms()[0, 1])
        gallery.enrol(name(4), palms()[4, 0])
        assert not gallery.identify(palms()[0, 1]) and gallery.identify(palms()[3, 1])
    with Gallery.open(path) as gallery:
        gallery.check()
        assert gallery.identities == list(map(name, [1, 2, 3, 4]))


@pytest.mark.parametrize("kind", ["another method", "half a copy", "an empty file"])
def test_a_copy_that_cannot_be_used_is_neither_read_nor_written(path, tmp_path, kind):
    other = gallery_of(tmp_path / "new.db", [1], "compcode" if kind == "another method" else "bocv").read_bytes()
    other = other[: {"half a copy": len(other) // 2, "an empty file": 0}.get(kind)]
    with Gallery.open(path) as gallery:
        assert gallery.identify(palms()[0, 1])
        path.write_bytes(other)
        for call in (lambda: gallery.identify(palms()[0, 1]), lambda: gallery.enrol("new", palms()[4, 0])):
            with pytest.raises(GalleryError):
                call()
    assert path.read_bytes() == other


def test_a_copy_that_arrives_during_a_write_is_left_whole(path, tmp_path):
    other = gallery_of(tmp_path / "new.db", [0, 3])
    with Gallery.open(path) as gallery:
        with pytest.raises(GalleryError, match="replaced"), gallery._writing() as members:
            members.drop(members.rows_of(name(1)))
            shutil.copy(other, path)
        assert path.read_bytes() == other.read_bytes() and gallery.identities == [name(0), name(3)]


def test_a_child_that_is_forked_while_a_thread_writes_is_not_locked_out(path):
    started = threading.Event()

    def write():
        with gallery._writing() as members:
            members.drop(members.rows_of(name(1)))
            started.set()
            time.sleep(0.2)

    def child():
        gallery.enrol("inherited", palms()[7, 0])
        with Gallery.open(path) as own:
            own.enrol("opened", palms()[8, 0])

    with Gallery.open(path) as gallery, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        assert started.wait(300)
        with forked(child) as process:
            assert exit_code(process) == 0 and writing.result() is None
    assert sound(path) & {"inherited", "opened", name(1)} == {"inherited", "opened"}


def test_a_copy_that_an_old_log_hides_admits_nobody_who_left(tmp_path):
    path, other = gallery_of(tmp_path / "door.db", [0, 1]), gallery_of(tmp_path / "new.db", [1, 2])
    with closing(sqlite3.connect(path)) as tool, Gallery.open(path) as gallery:
        tool.executescript("PRAGMA journal_mode = wal; UPDATE state SET padding = zeroblob(16385)")
        assert gallery.identify(palms()[0, 1])
        shutil.copy2(other, path)
        with pytest.raises(GalleryError):
            gallery.identify(palms()[0, 1])
