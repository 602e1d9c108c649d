"""Compiled code, in a copy of the package that can be changed or locked."""

import os
import shutil
from pathlib import Path

import pytest

import fastlbp
from tests.faults.processes import python

# A kernel whose result comes from another file, which Numba's own cache would not look at.
KERNEL = """
import numpy as np
from fastlbp.kernels.callee import answer
from fastlbp.kernels.jit import Kernel

@Kernel
def fill(start, stop, worker, out):
    out[0] = answer()

fill.run(1, 1, out := np.zeros(1, np.int64))
print(out[0], len(fill.dispatcher.stats.cache_misses))
"""
CALLEE = "from fastlbp.kernels.jit import inline\n\n@inline\ndef answer():\n    return {}\n"


@pytest.fixture
def install(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(Path(fastlbp.__file__).parent, site / "fastlbp", ignore=shutil.ignore_patterns("__pycache__"))
    (site / "fastlbp/kernels/caller.py").write_text(KERNEL)
    (site / "fastlbp/kernels/callee.py").write_text(CALLEE.format(1))
    return site


def answer_and_compilations(install):
    done = python("-B", "-m", "fastlbp.kernels.caller", cwd=install, NUMBA_CACHE_DIR=install.parent / "code")
    return tuple(map(int, done.stdout.split()))


@pytest.mark.slow
def test_no_stale_or_damaged_code_runs(install):
    assert answer_and_compilations(install) == (1, 1)
    assert answer_and_compilations(install) == (1, 0)
    callee = install / "fastlbp/kernels/callee.py"
    before = callee.stat()
    callee.write_text(CALLEE.format(2))
    os.utime(callee, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer_and_compilations(install) == (2, 1)
    for path in install.parent.glob("code/compiled/*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert answer_and_compilations(install) == (2, 1)


def test_old_releases_code_does_not_pile_up(install):
    root = install.parent / "code" / "compiled"
    old = [root / f"{age:032x}" for age in range(20)]
    for age, folder in enumerate([*old, root / "not ours"]):
        folder.mkdir(parents=True)
        (folder / "code").touch()
        os.utime(folder, (1000 - age, 1000 - age))
    answer_and_compilations(install)
    assert [folder for folder in old if folder.exists()] == old[:7]
    assert len(list(root.iterdir())) == 9 and (root / "not ours").exists()


@pytest.mark.skipif(os.name != "posix", reason="POSIX homes")
@pytest.mark.parametrize("home", ["unwritable", "none"])
@pytest.mark.slow
def test_a_read_only_install_with_no_writable_home(install, palm_folder, home):
    script = "import sys, fastlbp.cli; fastlbp.cli.main(sys.argv[1:])"
    if home == "none":  # as for a container's user, whom the system does not know
        script = f"import os, pwd; del os.environ['HOME']; pwd.getpwuid = {{}}.__getitem__; {script}"
    files = [install, *install.rglob("*")]
    for path in files:
        path.chmod(0o555)
    # Permissions do not stop root, but nobody can make a folder inside a file.
    places = {"HOME": "/dev/null/home", "XDG_CACHE_HOME": "", "NUMBA_CACHE_DIR": "", "FASTLBP_CACHE": ""}
    images = sorted(palm_folder.rglob("*.bmp"))
    try:
        arguments = "search", images[0], "--gallery", palm_folder, "--method", "lbp", "--threads", 1, "-k", 1
        done = python("-B", "-c", script, *arguments, cwd=install, **places)
    finally:
        for path in files:
            path.chmod(0o755)
    assert "00001" in done.stdout and "Nothing more is cached" in done.stderr
    assert {install, *install.rglob("*")} == set(files)
