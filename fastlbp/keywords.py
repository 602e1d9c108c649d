"""Checks the keywords of the public functions, and rewrites them as options in the messages of the command line."""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import islice
from numbers import Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin

from fastlbp.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

_ITEMS_CHECKED = 1000  # a range may be far too long to go through
_KIND_NAMES: dict[Any, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "a number",
    float: "a number",
    str: "text",
    Path: "a path",
    os.PathLike: "a path",
    Sequence: "a list of them",
    Sequence[str]: "a list of names",
    Mapping: "a dict by name",
    Callable: "a function",
    type: "a class",
}


def checked(function: Function) -> Function:
    """Make a public function refuse, under its own name, an unknown keyword or a value of the wrong kind.

    The annotations say what is allowed. `**options: Unpack[...]` allows the keys of that `TypedDict`.
    """
    kinds: dict[str, Any] = {}
    positional = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            kinds |= get_args(parameter.annotation)[0].__annotations__
        else:
            kinds[name] = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            positional.append(name)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for name, value in (*zip(positional, arguments, strict=False), *keywords.items()):
            if name not in kinds:
                raise TypeError(f"{function.__qualname__}() got an unexpected keyword argument {name!r}")
            if not _is_of_kind(value, kinds[name]):
                raise InputError(f"{name}= must be {_kind_name(kinds[name])}, not {value!r:.80}")
            if isinstance(value, str) and not value and name != "title":  # an empty title leaves the figures bare
                raise InputError(f"{name}= is empty")
        return function(*arguments, **keywords)

    return cast(Function, call)


def _alternatives(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _is_of_kind(value: Any, kind: Any) -> bool:
    if len(alternatives := _alternatives(kind)) > 1:
        return any(_is_of_kind(value, alternative) for alternative in alternatives)
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin is bool:
        return type(value).__name__ == "bool"  # Python's or NumPy's
    if origin in (int, float):  # the code that uses a number checks its range, and whether it is whole
        return isinstance(value, Real) and not isinstance(value, bool)
    if origin is Sequence:
        is_list = isinstance(value, list | tuple | range) or (parts == (int,) and getattr(value, "ndim", 0) == 1)
        return is_list and all(_is_of_kind(item, parts[0]) for item in islice(value, _ITEMS_CHECKED))
    if origin is Mapping:
        return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
    if getattr(origin, "_is_protocol", False):
        return all(hasattr(value, name) for name in vars(origin) if not name.startswith("_"))
    return origin is Any or not isinstance(origin, type) or isinstance(value, origin)


def _kind_name(kind: Any) -> str:
    origins = [one if one == Sequence[str] else get_origin(one) or one for one in _alternatives(kind)]
    return " or ".join(dict.fromkeys(_KIND_NAMES.get(one) or f"a {one.__name__} object" for one in origins))


def refuse_given(reason: str, **keywords: Any) -> None:
    """Refuse the first of the keywords whose value is not None, False or an empty list or dict.

    `reason` follows its name in the message, and must hold no text of the user's.
    """
    for name, value in keywords.items():
        is_empty = isinstance(value, list | tuple | dict) and not value
        if value is not None and value is not False and not is_empty:
            raise InputError(advice(f"{name}={'True' if value is True else ''} {reason}"))


_OPTION_NAMES = {"parameters": "set", "client": "scheduler", "methods": "method"}
_OPTIONS = (
    "assess|cache|check|cohort|columns|degrade|direction|exhaustive|export|export_format|far|features|fmr|folds|fpir"
    "|fuse|gallery|genuine|impostor|intervals|landmarks|layout|manifest|memory|method|metric|names|normalize|out|p"
    "|pair_list|pairs|pattern|pca|pictures|preset|repeats|replace|roi|scores|seed|sides|similarity|size|skip_bad|split"
    "|sweep|threshold|train|window"
)
_KEYWORD = re.compile(
    rf"(?<!\S)(?P<name>{_OPTIONS}|{'|'.join(_OPTION_NAMES)})="
    r"""(?:(?P<quote>["'])(?P<text>\S*?)(?P=quote)|(?P<word>True|False|-?\d[\d.e+-]*(?<=\d)))?(?=[.,;:)]?(?:\s|$))"""
)
_ADVICE: set[str] = set()


def advice(sentence: str) -> str:
    """Mark a sentence that names keywords and holds no text of the user's, so that `in_options` may rewrite it."""
    _ADVICE.add(sentence)
    return sentence


def in_options(message: str) -> str:
    """Give a message for the command line, where `roi="palm"` is `--roi palm`.

    No pattern can tell a keyword from a path such as `size=64/a.bmp`, so only whole sentences that were marked as
    `advice` are rewritten. All other text stays as it is, and the options that it seems to name are added after it.
    """
    for sentence in sorted(_ADVICE, key=len, reverse=True):
        message = message.replace(sentence, _KEYWORD.sub(_as_option, sentence))
    options = dict.fromkeys(map(_as_option, _KEYWORD.finditer(message)))
    return f"{message} (on the command line: {', '.join(options)})" if options else message


def _as_option(keyword: re.Match[str]) -> str:
    name = _OPTION_NAMES.get(keyword["name"], keyword["name"]).replace("_", "-")
    if keyword["word"] in ("True", "False"):
        return f"--{name}" if keyword["word"] == "True" else f"--no-{name}"
    return f"--{name} {keyword['text'] or keyword['word'] or ''}".rstrip()
