"""The points of a sweep over parameters, and of a series of degradations."""

from typing import Any, NamedTuple


class Trial(NamedTuple):
    """One setting of a method, on the half of the identities that chooses."""

    method: str
    parameters: dict[str, Any]
    error: float  # the EER, or 1 − rank-1
    chosen: bool


class Degraded(NamedTuple):
    """One method's errors with the probes degraded."""

    method: str
    kind: str
    unit: str
    level: float | None  # None for the probes as they are
    eer: float
    eer_acquired: float
    fta: float
