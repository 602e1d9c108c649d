"""The error that the package raises for input it cannot use, and the commonest check."""

from numbers import Integral


class InputError(ValueError):
    """Bad input. The message names the file or the cause; the command line prints it and exits."""


def whole_number(name: str, value: object, low: int, high: int | None = None) -> int:
    """`value` as an int, if it is a whole number from `low` to `high`."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= low and (high is None or number <= high):
            return number
    limits = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise InputError(f"{name} must be a whole number {limits}, not {value!r}")
