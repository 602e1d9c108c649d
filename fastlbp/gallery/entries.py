"""Templates with what is known of them, and their form in a block of the file."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.methods.base import Method


class Entries(NamedTuple):
    """Each array has one entry for each template."""

    identities: Array  # of str objects
    images: Array
    digests: Array  # DIGESTS
    templates: Array

    @classmethod
    def joined(cls, parts: Sequence["Entries"]) -> "Entries":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "Entries":
        return Entries(*(column[rows] for column in self))

    def encoded(self, method: Method) -> tuple[bytes, bytes, bytes]:
        """The labels, digests and templates of a block."""
        labels = {"identities": self.identities.tolist(), "images": self.images.tolist()}
        text = json.dumps(labels | {"form": form_of(method, self.templates)}, ensure_ascii=False, separators=(",", ":"))
        return text.encode(), self.digests.tobytes(), self.templates.tobytes()


def form_of(method: Method, templates: Array) -> dict[str, Any]:
    """All that a later release needs to read these rows."""
    return {"version": method.version, "type": dtype_to_descr(templates.dtype), "shape": templates.shape[1:]}


def decoded(method: Method, form: dict[str, Any], data: bytes = b"") -> Array:
    """Stored rows, as this release's version of the method has them."""
    if form["version"] > method.version:
        raise InputError(f"version {form['version']} of {method.name} is newer than this release's; upgrade fastlbp")
    rows = np.frombuffer(data, _type(json.dumps(form["type"]))).reshape(-1, *form["shape"])
    return method.upgraded(rows, form["version"])


@lru_cache(maxsize=16)
def _type(description: str) -> np.dtype[Any]:
    return descr_to_dtype(json.loads(description))
