"""Child processes to kill, starve and interrupt."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

PATIENCE = 300  # seconds; a child may have to compile on a busy machine

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has threads")


@contextmanager
def forked(function, *arguments):
    """A child that has this process's compiled kernels, and so starts at once."""
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def exit_code(child):
    child.join(PATIENCE)
    return child.exitcode


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def python(*arguments, cwd=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done
