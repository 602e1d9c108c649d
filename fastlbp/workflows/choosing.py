"""From the names and parameters that a user gives to method objects."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from fastlbp.errors import InputError
from fastlbp.methods.base import Method
from fastlbp.methods.custom import MethodLike, StoredMethod, resolved
from fastlbp.methods.table import METHODS

Methods = MethodLike | Sequence[MethodLike] | None
Parameters = Mapping[str, Any]  # by "name" for every method that has it, or by "method.name"
Kind = Method | type[Method]


def listed(values: Any) -> list[Any]:
    """One value or several, as a list."""
    return [] if values is None else list(values) if isinstance(values, list | tuple) else [values]


def chosen_methods(methods: Sequence[MethodLike], parameters: Parameters, preset: str, size: int) -> list[Method]:
    """Each is adapted to the images, except in what was chosen for it."""
    kinds = [resolved(method) for method in methods]
    return [
        (kind.for_preset(preset, **change) if isinstance(kind, type) else kind.changed(**change)).adapted(preset, size)
        for kind, change in zip(kinds, _changes(kinds, parameters), strict=True)
    ]


def stored_methods(
    held: Sequence[Method], wanted: Sequence[MethodLike], parameters: Parameters, preset: str, size: int
) -> list[tuple[Method, Method]]:
    """For each wanted method, or for all, the one that a file holds and the one to score its features with."""
    pairs: list[tuple[Method, Method]] = []
    for method in wanted:
        by_name = isinstance(method, str) and ":" not in method
        kind = None if by_name else resolved(method)
        name = kind.name if kind else str(method).strip()
        if not (found := [one for one in held if one.name.lower() == name.lower()]):
            raise InputError(f"it holds {', '.join(one.name for one in held)}, not {name}")
        if isinstance(kind, Method):
            own = kind.adapted(preset, size)
            pairs.append((next((one for one in found if same_features(one, own)), found[0]), own))
        else:  # a user's class is given its code back
            pairs += [(one, kind(**one.parameters()) if kind and not one.built_in else one) for one in found]
    pairs = pairs or [(one, one) for one in held]
    changes = _changes([own for _, own in pairs], parameters)
    pairs = [(one, own.changed(**change)) for (one, own), change in zip(pairs, changes, strict=True)]
    for one, own in pairs:
        if not same_features(one, own):
            raise InputError(f"it holds {one.name} with other parameters; extract it again to change them")
    return pairs


def same_features(stored: Method, other: Method) -> bool:
    if isinstance(stored, StoredMethod):
        return stored.stands_for(other)
    return (stored.name, stored.feature_parameters()) == (other.name, other.feature_parameters())


def _changes(kinds: Sequence[Kind], parameters: Parameters) -> list[dict[str, Any]]:
    changes: list[dict[str, Any]] = [{} for _ in kinds]
    for target in sorted(parameters, key=lambda key: "." in key):  # one method's own value comes last, and wins
        owner, _, name = target.strip().lower().rpartition(".")
        known = {k: _parameter_names(kind) for k, kind in enumerate(kinds) if owner in ("", kind.name.lower())}
        owners = {k: own for k, names in known.items() for own in names if own.lower() == name.replace("-", "_")}
        if not owners:
            choices = "; ".join(f"{kinds[k].name} has {', '.join(names) or 'none'}" for k, names in known.items())
            raise InputError(f"parameters= {target}: {choices or f'{owner} is not among the methods of this run'}")
        for k, own in owners.items():
            value = parameters[target]
            changes[k][own] = value.lower() if isinstance(value, str) and kinds[k].name in METHODS else value
    return changes


def _parameter_names(kind: Kind) -> list[str]:
    return [] if isinstance(kind, StoredMethod) else [field.name for field in fields(kind) if field.repr]


def distinct_names(methods: Sequence[Method]) -> list[str]:
    """Methods of one name are told apart by the parameters in which they differ, or else by number."""
    names = []
    for method in methods:
        alike = [other.parameters() for other in methods if other.name == method.name]
        differing = [
            f"{k}={v}"
            for k, v in method.parameters().items()
            if any(one.get(k) != v for one in alike) and v is not None
        ]
        names.append(" ".join([method.name, *differing]))
    return [f"{name} {names[: k + 1].count(name)}" if names.count(name) > 1 else name for k, name in enumerate(names)]
