from decimal import Decimal

import numpy as np
import pytest

from fastlbp.kernels.parsing import EMPTY, HARD, READ, SCORE, KeyTable, Syntax, read_lines


def read(texts):
    text = "".join(f"{line}\n" for line in texts).encode()
    return read_lines(text, len(text), Syntax.of(" ", ".", [SCORE], "\n"), KeyTable())


def assert_exact(texts, most_hard):
    lines = read(texts)
    sure = lines.states == READ
    assert np.array_equal(lines.scores[sure].view(np.int64), np.array(list(map(float, texts)))[sure].view(np.int64))
    assert 1 - sure.mean() <= most_hard


@pytest.mark.parametrize("form", ["%r", "%.16e", "%.18e", "%.6g", "%.3E", "%.25e"])
def test_numbers_are_correctly_rounded(form):
    random = np.random.default_rng(0)
    values = random.normal(size=20_000) * 10.0 ** random.integers(-280, 280, 20_000)
    assert_exact([form % value for value in [*values.tolist(), *random.random(20_000).tolist()]], 1e-3)


def test_a_near_tie_is_right_or_left_to_python():
    values = np.random.default_rng(1).lognormal(0, 20, 4000)
    middles = [(Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2 for value in values]
    assert_exact([f"{middle:.{digits}e}" for middle in middles for digits in (17, 18)], 0.05)
    assert_exact([f"{middle:.{digits}e}" for middle in middles for digits in (19, 26)], 1)
    assert_exact([str(2**power + step) for power in range(70) for step in (-1, 0, 1, 2, 3, 1024)], 0.2)


def test_what_is_no_plain_number_is_left_to_python():
    plain = ["0", "-0.0", "+.5", "5.", "1e5", "1E-05", "-inf", "Inf", "0e999", "0.000000000000000000000001234"]
    assert_exact(plain, 0)
    odd = [".", "-", "e5", "1e", "1e+", "1.2.3", "1x", "in", "infinity", ".inf", "1 2", '"1', "1e400", "5e-324", "#1"]
    odd += [f"0.123{character}56789" for character in "/:?@p!é"]
    assert read([*odd, " \r"]).states.tolist() == [HARD] * len(odd) + [EMPTY]
    assert np.isnan(read(["NaN"]).scores[0]) and read([' "0.25"\t\r']).scores[0] == 0.25
