"""Turns the names and parameters that a user gives into methods, and names those methods in the results."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from itertools import combinations
from typing import Any

from fastlbp.errors import InputError
from fastlbp.keywords import advice
from fastlbp.methods import METHODS
from fastlbp.methods.base import Method
from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.custom import FunctionCoding, MethodLike, StoredMethod, resolved

Methods = MethodLike | Sequence[MethodLike] | None
Parameters = Mapping[str, Any]  # by "name" for every method that has it, or by "method.name"
Kind = Method | type[Method]


def listed(values: Any) -> list[Any]:
    """Give one value, several or None as a list."""
    return [] if values is None else list(values) if isinstance(values, list | tuple) else [values]


def chosen_methods(methods: Sequence[MethodLike], parameters: Parameters, preset: str, size: int) -> list[Method]:
    """Make the methods for images of this preset and size. Parameters that the user chose stay as they are."""
    kinds = [resolved(method, size) for method in methods]
    for one, other in combinations(kinds, 2):
        # Only the fields make two methods equal, and a run scores equal methods once.
        if one == other and one is not other and _has_own_attributes(one):
            raise InputError(
                f"two objects of {type(one).__name__} cannot be told apart by their parameters. "
                "Make their attributes the fields of a frozen dataclass"
            )
    return [
        (kind.for_preset(preset, **change) if isinstance(kind, type) else kind.changed(**change)).adapted(preset, size)
        for kind, change in zip(kinds, _changes(kinds, parameters), strict=True)
    ]


def _has_own_attributes(method: Kind) -> bool:
    """Say whether an object of a user's class holds more than its fields, as it does after a plain `__init__`."""
    is_own = isinstance(method, Method) and not method.built_in and not isinstance(method, FunctionCoding)
    return is_own and bool(vars(method).keys() - {field.name for field in fields(method)})


def stored_methods(
    held: Sequence[Method], wanted: Sequence[MethodLike], parameters: Parameters, preset: str, size: int
) -> list[tuple[Method, Method]]:
    """Pair each wanted method that a file holds with the one that scores its features. If none is wanted, all are."""
    pairs: list[tuple[Method, Method]] = []
    for method in wanted:
        by_name = isinstance(method, str) and ":" not in method
        kind = None if by_name else resolved(method, size)
        name = kind.name if kind else str(method).strip()
        if not (same_name := [stored for stored in held if stored.name.lower() == name.lower()]):
            raise InputError(f"it holds {', '.join(stored.name for stored in held)}, not {name}")
        if isinstance(kind, FunctionCoding) and not isinstance(same_name[0], CodingMethod):
            kind = replace(kind.source, metric=same_name[0].metric or "chi2")  # its bits were stored as a vector
        elif isinstance(kind, FunctionCoding) and not isinstance(method, FunctionCoding):
            kind = kind.changed(**same_name[0].parameters())
        if isinstance(kind, Method):
            scoring = kind.adapted(preset, size)
            pairs.append((next((one for one in same_name if same_features(one, scoring)), same_name[0]), scoring))
        else:  # a user's class is made again with the stored parameters
            pairs += [(one, kind(**one.parameters()) if kind and not one.built_in else one) for one in same_name]
    pairs = pairs or [(stored, stored) for stored in held]
    changes = _changes([scoring for _, scoring in pairs], parameters)
    pairs = [(stored, scoring.changed(**change)) for (stored, scoring), change in zip(pairs, changes, strict=True)]
    for stored, scoring in pairs:
        if not same_features(stored, scoring):
            raise InputError(f"it holds {stored.name} with other parameters; extract it again to change them")
    return pairs


def same_features(stored: Method, other: Method) -> bool:
    if isinstance(stored, StoredMethod):
        return stored.stands_for(other)
    return (stored.name, stored.feature_parameters()) == (other.name, other.feature_parameters())


def parameter_key(target: str) -> str:
    """Give the one spelling of "name" or "method.name", which may be typed in any case and with hyphens."""
    owner, dot, name = target.strip().lower().rpartition(".")
    return owner + dot + name.replace("-", "_")


def _changes(kinds: Sequence[Kind], parameters: Parameters) -> list[dict[str, Any]]:
    """Give each parameter to the methods that have it."""
    if len(set(map(parameter_key, parameters))) < len(parameters):
        raise InputError(advice("parameters= gives one parameter twice, in two spellings"))
    changes: list[dict[str, Any]] = [{} for _ in kinds]
    for target in sorted(parameters, key=lambda key: "." in key):  # one method's own value comes last, and wins
        owner, _, name = parameter_key(target).rpartition(".")
        value, known, taken = parameters[target], [], False
        for kind, change in zip(kinds, changes, strict=True):
            if owner in ("", kind.name.lower()):
                names = [] if isinstance(kind, StoredMethod) else [field.name for field in fields(kind) if field.repr]
                known.append(f"{kind.name} has {', '.join(names) or 'none'}")
                if spelling := {one.lower(): one for one in names}.get(name):
                    change[spelling] = value.lower() if isinstance(value, str) and kind.name in METHODS else value
                    taken = True
        if not taken:
            absent = f"{owner} is not among the methods of this run" if owner else "this run has no methods"
            raise InputError(f"{advice('parameters= or sweep= names')} {target}, but {'; '.join(known) or absent}")
    return changes


def changed_parameters(method: Method, preset: str, size: int) -> dict[str, Any]:
    """Give the parameters in which a method differs from the usual one for images of this preset and size.

    A parameter that only follows from another, as a filter's side follows from its sigma, is left out.
    """
    if isinstance(method, StoredMethod):  # its defaults are in code that the file does not hold
        return {}
    if isinstance(method, FunctionCoding):  # its usual shift depends on its grid
        return {} if method == FunctionCoding.of(method.source, *method.shape) else method.parameters()
    usual = {field.name: field.default for field in fields(method)}
    changed: dict[str, Any] = {}
    for name, value in method.parameters().items():
        with suppress(TypeError, InputError):  # a user's class may need arguments, and some values go only together
            usual = method.for_preset(preset, **changed).adapted(preset, size).parameters()
        if value is not None and value != usual.get(name):
            changed[name] = value
    return changed


def method_names(methods: Sequence[Method], preset: str, size: int) -> dict[Method, str]:
    """Name each method for tables and figures, as in "lobp block=32".

    A name shows each parameter that was changed, so that a changed baseline is never taken for the published one.
    Methods of one name also show the parameters in which they differ, and are numbered if there are none.
    """
    methods, names = list(dict.fromkeys(methods)), []
    for method in methods:
        changed = changed_parameters(method, preset, size)
        same_name = [other.parameters() for other in methods if other.name == method.name]
        shown = [
            f"{name}={value}"
            for name, value in method.parameters().items()
            if value is not None and (name in changed or any(other.get(name) != value for other in same_name))
        ]
        names.append(" ".join([method.name, *shown]))
    return {
        method: f"{name} {names[: place + 1].count(name)}" if names.count(name) > 1 else name
        for place, (method, name) in enumerate(zip(methods, names, strict=True))
    }
