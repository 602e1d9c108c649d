"""The errors that the package raises, for input it cannot use and for a failed cluster."""

from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from numbers import Integral, Real


class InputError(ValueError):
    """The input cannot be used. The message names the file or the cause, and any keyword that would solve it.

    Examples
    --------
    >>> issubclass(fastlbp.InputError, ValueError)
    True
    """


class GalleryError(InputError):
    """A gallery's file is damaged, replaced, locked or cannot be written. The captures are not at fault.

    Examples
    --------
    >>> issubclass(fastlbp.GalleryError, fastlbp.InputError)
    True
    """


class EnrolmentError(InputError):
    """A gallery has refused to enrol some images, and is unchanged. The message names no other person.

    Attributes
    ----------
    code : {"unusable", "mixed", "duplicate", "foreign"}
        No image can be used; the images are not of one hand; the hand is there under another name; or the images do
        not go with those that are enrolled, because this name has another hand or the ROIs were cut another way.
    identity : str or None
        For "duplicate", the name under which the hand is enrolled. Do not show it to the person who is enrolling.

    Examples
    --------
    >>> fastlbp.EnrolmentError("the hand is already enrolled under another name", "duplicate", "ann").identity
    'ann'
    """

    def __init__(self, message: str, code: str = "unusable", identity: str | None = None) -> None:
        super().__init__(message)
        self.code, self.identity = code, identity


@contextmanager
def cluster_errors() -> Iterator[None]:
    """Raise one ConnectionError for the many ways in which Dask says that a cluster has failed."""
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    try:
        yield
    except KilledWorker:
        raise ConnectionError("one task has killed several workers; they may need more memory") from None
    except (CancelledError, ClosedClientError) as error:
        raise ConnectionError(f"the cluster was lost: {error}") from None


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Give `value`, if it is one of the `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def real_number(name: str, value: object, low: float, high: float) -> float:
    """Give `value` as a float, if it is a number from `low` to `high`."""
    if isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high:
        return float(value)
    raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def whole_number(name: str, value: object, low: int, high: int | None = None) -> int:
    """Give `value` as an int, if it is a whole number from `low` to `high`."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= low and (high is None or number <= high):
            return number
    limits = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise InputError(f"{name} must be a whole number {limits}, not {value!r}")
