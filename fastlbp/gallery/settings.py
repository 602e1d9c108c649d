"""What a gallery is made with and keeps for life: its method, its distance and its ROI."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypedDict

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from fastlbp import __version__
from fastlbp.arrays import Array
from fastlbp.captures.acquisition import Acquisition
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import with_landmarks
from fastlbp.errors import InputError
from fastlbp.gallery.members import Labels, Members
from fastlbp.keywords import advice
from fastlbp.matching.comparison import Comparison, takes_metric
from fastlbp.matching.search import References
from fastlbp.matching.tiles import Rows
from fastlbp.matching.vectors import HAMMING
from fastlbp.methods import method_class
from fastlbp.methods.base import Method, specimens
from fastlbp.methods.choice import Methods, Parameters, listed, method_names, stored_methods
from fastlbp.methods.custom import description, is_edited, signature_of, stored_method
from fastlbp.store.extraction import prototype_of
from fastlbp.store.probes import Probes, captures_of, each_image, usual_roi
from fastlbp.store.reader import Reader, holds_features


class RoiOptions(TypedDict, total=False):
    """The keywords that say how a capture becomes an ROI."""

    roi: str | None
    preset: str | None
    size: int | None
    window: int | None


class GalleryOptions(RoiOptions, total=False):
    """What a gallery file is made with, besides its method and metric."""

    parameters: Parameters


@dataclass(frozen=True, eq=False)
class Settings:
    """Everything that is needed to turn a capture into a template, and two templates into a distance."""

    method: Method
    roi: Roi
    preset: str
    prototype: Array  # no rows, in the type and width of the templates
    metric: str | None = None  # None for bit templates
    p: float | None = None
    signature: list[float] | None = None  # of a user's method

    @cached_property
    def method_name(self) -> str:
        """The method's name in a `Match`, which shows any changed parameter."""
        return method_names([self.method], self.preset, self.roi.size)[self.method]

    @classmethod
    def chosen(cls, method: Methods, metric: Any, p: float | None, reader: Reader, like: Any) -> "Settings":
        """Take what was not asked for from `like`, which is a database, a feature file or a list of images."""
        method, metric = only_one(method, "method"), only_one(metric, "metric")
        if not isinstance(like, list) and holds_features(like):
            data = reader.read(like, method).data
            if data.roi is None:
                raise InputError("other people's features cannot be enrolled, as no image could be searched in them")
            methods, roi, preset = list(data.features), data.roi, data.preset
            rows = data.features[methods[0]][:2]
        else:
            dataset = None if isinstance(like, list) else reader.dataset(like)
            roi, preset = usual_roi(like, reader) if dataset is None else (dataset.roi, dataset.preset)
            methods = reader.methods(method or "elastic", preset, roi.size)
            prototype_of(methods[0], roi.size)  # which checks a user's method
            rows = methods[0].transform(specimens(roi.size, roi.size))
        own, *others = methods
        if others:
            raise InputError(f"a gallery has one method: choose one of {', '.join(one.name for one in methods)}")
        # The metric is settled now, or else the values of later rows would choose it.
        settled = getattr(Comparison.of(own, metric, p).matcher(rows)[0], "metric", None)
        power = settled.power if settled and settled.name == "minkowski" else None
        return cls(own, roi, preset, rows[:0].copy(), settled and settled.name, power, signature_of(own, roi.size))

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Settings":
        """Do the reverse of `stored`. A name in the file never causes code to be imported."""
        name, parameters, form = stored["method"], stored["parameters"], stored["form"]
        if stored["custom"] is None:
            method = method_class(name)(**parameters)
        else:
            method = stored_method(name, form["version"], json.dumps(parameters), stored["custom"])
        roi, prototype = Roi(**stored["roi"]), decoded(method, form, b"")
        return cls(method, roi, stored["preset"], prototype, stored["metric"], stored["p"], stored.get("signature"))

    def stored(self) -> dict[str, Any]:
        """Give the settings as a gallery file holds them."""
        return {
            "written_by": f"fastlbp {__version__}",
            "method": self.method.name,
            "parameters": _plain_parameters(self.method),
            "custom": None if self.method.built_in else description(self.method),
            "signature": self.signature,
            "form": self.form,
            "metric": self.metric,
            "p": self.p,
            "roi": asdict(self.roi),
            "preset": self.preset,
        }

    @property
    def form(self) -> dict[str, Any]:
        """What a later release needs to know to read the templates."""
        dtype, shape = self.prototype.dtype, self.prototype.shape[1:]
        return {"version": self.method.version, "type": dtype_to_descr(dtype), "shape": shape}

    def no_members(self) -> Members:
        """Give an empty gallery. Its templates are scored as counts only if no other value can occur in them."""
        like, dtype = self.prototype, self.prototype.dtype
        takes_numbers = takes_metric(self.method) and (self.metric or self.method.metric) != HAMMING
        if takes_numbers and not dtype.names and not np.can_cast(dtype, np.uint16):
            like = np.full((1, like.shape[1]), 0.5, dtype if dtype.kind == "f" else float)
        comparison = Comparison.of(self.method, self.metric, self.p)
        matcher, (scored,) = comparison.matcher(like)
        no_rows = replace(Rows.whole(scored[:0]), ids=np.empty(0, np.int64))
        references = References(comparison, matcher, scored[:0], no_rows, None)
        return Members.packed(references, Labels.of([], []))

    def probes(self, images: Any, channels: str | None, landmarks: Any) -> Probes:
        """Read captures, to be cut as the enrolled ones were. A gallery always judges them."""
        if not (images := each_image(images)):
            raise InputError("there are no images")
        with_landmarks(self.roi.mode or "none", landmarks)
        return Probes(captures_of(images, channels, landmarks), Acquisition(self.roi, self.preset))

    def cut(self, by_landmarks: bool | None) -> str | None:
        """Name the way in which a palm's square was found. None means that it is unknown, or that there is one way."""
        if self.roi.mode != "palm" or by_landmarks is None:
            return None
        return "landmarks" if by_landmarks else "outline"

    def agreed(self, method: Methods, metric: Any, p: float | None, reader: Reader) -> "Settings":
        """Give the settings with the code of a user's `method`. Whatever else is stated must be as it is here."""
        method, metric = only_one(method, "method"), only_one(metric, "metric")
        made = {"roi": self.roi.mode or "none", "size": self.roi.size, "window": self.roi.window, "preset": self.preset}
        for name, value in made.items():
            if getattr(reader, name) not in (None, value):
                raise InputError(advice(f"the gallery was made with {name}={json.dumps(value)}, and keeps that"))
        pairs = stored_methods([self.method], listed(method), reader.parameters, self.preset, self.roi.size)
        if _plain_parameters(own := pairs[0][1]) != _plain_parameters(self.method):
            raise InputError(f"the gallery was made with other parameters of {own.name}, and keeps them")
        if own is not self.method:
            self.check_unedited(own)
        stated = Comparison.of(own, metric or self.metric, self.p if p is None else p)
        if stated.metric != Comparison.of(self.method, self.metric, self.p).metric:
            power = "" if self.p is None else f" and p={self.p:g}"
            raise InputError(advice(f'the gallery was made with metric="{self.metric}"{power}, and keeps that'))
        return replace(self, method=own)

    def check_unedited(self, method: Method) -> None:
        """Refuse a user's method that no longer makes the templates that it made when the gallery was new."""
        if method.version == self.method.version and is_edited(method, self.roi.size, self.signature):
            raise InputError(
                f"the method {method.name} has been edited since the gallery was made, so its templates cannot be "
                "compared with the enrolled ones. Use it as it was, or enrol the images in a new gallery"
            )


def only_one(values: Any, keyword: str) -> Any:
    """Give the value of a keyword that elsewhere may be a list."""
    if len(values := listed(values)) > 1:
        raise InputError(advice(f"{keyword}= takes one value here: choose one"))
    return values[0] if values else None


def decoded(method: Method, form: dict[str, Any], data: bytes) -> Array:
    """Give stored templates as this release's version of the method has them."""
    if form["version"] > method.version:
        raise InputError(f"version {form['version']} of {method.name} is newer than this release's; upgrade fastlbp")
    rows = np.frombuffer(data, _dtype(json.dumps(form["type"]))).reshape(-1, *form["shape"])
    return method.upgraded(rows, form["version"])


@lru_cache(maxsize=16)
def _dtype(description: str) -> np.dtype[Any]:
    return descr_to_dtype(json.loads(description))


def _plain_parameters(method: Method) -> Any:
    return json.loads(json.dumps(method.parameters(), default=repr))
