"""Write docs/api.md from the docstrings of the public names: `python -m docs.write_api`."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import fastlbp

PAGE = Path(__file__).with_name("api.md")

# A name goes into the first group that has its package.
_GROUPS = {
    "Whole jobs": ("experiments", "gallery"),
    "Datasets and captures": ("datasets", "captures"),
    "Methods": ("methods",),
    "Features on disk": ("store",),
    "Distances and search": ("matching",),
    "Rates": ("evaluation", "scores", "report"),
    "Compiling, threads and errors": ("",),
}
_SECTION = re.compile(r"^(\w+)\n-{4,}\n", re.MULTILINE)


def _signature(function: Any) -> str:
    signature = inspect.signature(function)
    plain = [one.replace(annotation=one.empty) for one in signature.parameters.values() if not one.name.startswith("_")]
    return str(
        signature.replace(parameters=[one for one in plain if one.name != "self"], return_annotation=signature.empty)
    )


def _entries(body: str) -> Iterator[str]:
    for entry in re.split(r"\n(?=\S)", body.strip()):
        head, _, meaning = entry.partition("\n")
        names, _, kind = head.partition(" : ")
        yield f"- `{names}`" + f" ({kind})" * bool(kind) + f": {' '.join(meaning.split())}" * bool(meaning)


def _text(owner: Any) -> Iterator[str]:
    summary, *sections = _SECTION.split(inspect.getdoc(owner) or "")
    yield summary.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"```pycon\n{body.strip()}\n```" if title == "Examples" else f"{title}:\n\n" + "\n".join(_entries(body))


def _members(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items() if not issubclass(kind, fastlbp.Method) or kind is fastlbp.Method else ():
        is_value = isinstance(member, property | cached_property)
        if not name.startswith("_") and (is_value or inspect.isroutine(member)) and member.__doc__:
            call = "" if is_value else _signature(getattr(kind, name))
            first, *rest = _text(getattr(kind, name))
            yield from (f"**`{name}{call}`** {first}", *rest)


def page() -> str:
    parts = [
        "# API reference",
        "Every name is in `fastlbp`. `python -m docs.write_api` makes this page from the docstrings.",
    ]
    left = {name: getattr(fastlbp, name) for name in sorted(fastlbp.__all__, key=lambda name: (name.lower(), name))}
    for title, packages in _GROUPS.items():
        own = [name for name, one in left.items() if one.__module__.removeprefix("fastlbp.").startswith(packages)]
        parts.insert(list(_GROUPS).index(title) + 2, f"**{title}:** " + ", ".join(f"`{name}`" for name in own))
        parts.append(f"## {title}")
        for name in own:
            one = left.pop(name)
            made_by_users = not inspect.isclass(one) or "Parameters" in one.__doc__
            parts += [f"### {name}", *([f"`{name}{_signature(one)}`"] if made_by_users else []), *_text(one)]
            parts += _members(one) if inspect.isclass(one) else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
