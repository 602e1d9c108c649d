"""What a gallery is made with and keeps for life: its method, distance and ROI."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastlbp import __version__
from fastlbp.arrays import Array
from fastlbp.captures.acquiring import Acquisition
from fastlbp.captures.roi import Roi
from fastlbp.errors import InputError
from fastlbp.gallery.entries import decoded, form_of
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.matchers.base import Matcher
from fastlbp.methods.base import Method, specimens
from fastlbp.methods.custom import MethodLike, description, stored_method
from fastlbp.methods.table import method_class
from fastlbp.store.extraction import prototype_of
from fastlbp.workflows.choosing import listed, stored_methods
from fastlbp.workflows.probes import Probes
from fastlbp.workflows.reading import Data, Reader, holds_features

DEFAULT_METHOD = "elastic"
_MANY = 1 << 10  # rows, for which a matcher packs its gallery


@dataclass(frozen=True, eq=False)
class Settings:
    method: Method
    metric: str | None  # None for bit templates
    p: float | None
    roi: Roi
    preset: str
    prototype: Array  # no rows, in the templates' type and width

    @classmethod
    def chosen(
        cls, method: MethodLike | None, metric: str | None, p: float | None, reader: Reader, like: Data | list[Any]
    ) -> "Settings":
        """What is not asked for is taken from a database or a feature file, or from the names of some images."""
        if isinstance(like, list):
            acquisition = Probes.of([image for image in like if np.ndim(image) == 0], reader, None).acquisition
            roi, preset = acquisition.roi, acquisition.preset
        elif not holds_features(like):
            dataset = reader.dataset(like)  # type: ignore[arg-type]
            roi, preset = dataset.roi, dataset.preset
        else:
            data = reader.read(like, method).data
            if data.roi is None:
                raise InputError("other people's features cannot be enrolled, as no image could be searched in them")
            if len(data.features) > 1:
                raise InputError(f"choose one of {', '.join(one.name for one in data.features)} as method=")
            ((own, rows),) = data.features.items()
            return cls._of(own, metric, p, data.roi, data.preset, rows[:2])
        if len(methods := reader.methods(method or DEFAULT_METHOD, preset, roi.size)) != 1:
            raise InputError("a gallery has one method")
        prototype_of(methods[0], roi.size)  # which checks a user's
        return cls._of(methods[0], metric, p, roi, preset, methods[0].transform(specimens(roi.size, roi.size)))

    @classmethod
    def _of(cls, method: Method, metric: str | None, p: float | None, roi: Roi, preset: str, rows: Array) -> "Settings":
        # The metric is settled now, or the values of later rows would choose it.
        settled = getattr(Comparison.of(method, metric, p).matcher(rows)[0], "metric", None)
        power = settled.power if settled and settled.name == "minkowski" else None
        return cls(method, settled and settled.name, power, roi, preset, rows[:0].copy())

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Settings":
        """No code is imported because the file names it."""
        name, parameters, form = stored["method"], stored["parameters"], stored["form"]
        if stored["custom"] is None:
            method = method_class(name)(**parameters)
        else:
            method = stored_method(name, form["version"], json.dumps(parameters), stored["custom"])
        return cls(method, stored["metric"], stored["p"], Roi(**stored["roi"]), stored["preset"], decoded(method, form))

    def stored(self) -> dict[str, Any]:
        return {
            "written_by": f"fastlbp {__version__}",
            "method": self.method.name,
            "parameters": _plain(self.method),
            "custom": None if self.method.built_in else description(self.method),
            "form": form_of(self.method, self.prototype),
            "metric": self.metric,
            "p": self.p,
            "roi": asdict(self.roi),
            "preset": self.preset,
        }

    def agreed(self, method: MethodLike | None, metric: str | None, p: float | None, reader: Reader) -> "Settings":
        """With the code of a user's `method`. Whatever else is stated must be as it is here."""
        made = {"roi": self.roi.mode or "none", "size": self.roi.size, "window": self.roi.window, "preset": self.preset}
        for name, value in made.items():
            if getattr(reader, name) not in (None, value):
                raise InputError(f"it was made with {name}={json.dumps(value)}, and keeps that")
        pairs = stored_methods([self.method], listed(method), reader.parameters, self.preset, self.roi.size)
        if _plain(own := pairs[0][1]) != _plain(self.method):
            raise InputError(f"it was made with other parameters of {own.name}, and keeps them")
        if (metric, p) != (None, None) and Comparison.of(
            own, metric or self.metric, p
        ).metric != self.comparison.metric:
            raise InputError(f'it was made with metric="{self.matcher.name}", and keeps that')
        return Settings(own, self.metric, self.p, self.roi, self.preset, self.prototype)

    @cached_property
    def acquisition(self) -> Acquisition:
        return Acquisition(self.roi, self.preset)

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison.of(self.method, self.metric, self.p)

    @cached_property
    def like(self) -> Array:
        """Features that are scored in the type that suits any template: counts only if no other value can occur."""
        dtype = self.prototype.dtype
        if dtype.names or np.can_cast(dtype, np.uint16):
            return self.prototype if dtype.names else self.prototype.astype(np.uint16)
        return np.full((1, self.prototype.shape[1]), 0.5, dtype if dtype.kind == "f" else float)

    @cached_property
    def matcher(self) -> Matcher:
        return self.comparison.matcher(self.like)[0].sized(_MANY, _MANY)


def _plain(method: Method) -> Any:
    return json.loads(json.dumps(method.parameters(), default=repr))
