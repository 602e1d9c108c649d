import inspect
import re

import pytest

from tests.kernels.listing import every_kernel

KERNELS = every_kernel()


def described(docstring):
    """The names in backquotes, or at the head of a line of a table: "rows, out  (n, bins)" or "rows : (n, bins)"."""
    heads = re.findall(r"^(\w+(?:, \w+)*)(?:  | ?: )", inspect.cleandoc(docstring or ""), re.MULTILINE)
    return {*re.findall(r"\w+", " ".join(heads)), *re.findall(r"`(\w+)`", docstring or "")}


def test_a_word_in_a_sentence_describes_nothing():
    assert described("Copies rows to out.\n\nrows, spare  (n, bins)\nsizes : (n,)") == {"rows", "spare", "sizes"}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_describes_each_of_its_arguments(name):
    arguments = list(inspect.signature(KERNELS[name].function).parameters)
    assert arguments[:3] == ["start", "stop", "worker"]
    assert set(arguments[3:]) - described(KERNELS[name].__doc__) == set()
