"""The histogram methods and nearest-neighbour search as scikit-learn estimators. Needs the `sklearn` extra."""

import inspect
import math
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.search import search
from fastlbp.methods.base import Method
from fastlbp.methods.table import method_class


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Takes images (n, h, w), or flattened rows: square ones, or of `image_shape`.

    `fit` learns only the images' size: `n_features_in_` counts the pixels of one.
    The other parameters are those of the fastlbp method of the same name.
    """

    _method: ClassVar[type[Method]]
    image_shape: tuple[int, int] | None

    def __init_subclass__(cls, method: str | None = None, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if method is None:
            return
        cls._method, cls.__doc__ = method_class(method), _Transformer.__doc__
        defaults = {field.name: field.default for field in fields(cls._method)} | {"image_shape": None}

        def initialise(self: Any, **parameters: Any) -> None:
            signature.bind(self, **parameters)
            vars(self).update(defaults | parameters)

        # scikit-learn finds an estimator's parameters in the signature of its __init__.
        named = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=v) for name, v in defaults.items()]
        signature = inspect.Signature([inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *named])
        initialise.__signature__ = signature  # type: ignore[attr-defined]
        cls.__init__ = initialise  # type: ignore[method-assign]

    def _configured(self) -> Method:
        return self._method(**{field.name: getattr(self, field.name) for field in fields(self._method)})

    def _images(self, X: Any, reset: bool) -> Array:
        array = np.asarray(X)
        if array.ndim not in (2, 3):
            raise InputError(f"expected grey images (n, h, w) or flattened rows, not shape {array.shape}")
        pixels = math.prod(array.shape[1:])
        rows = X if array.ndim == 2 else np.broadcast_to(0, (len(array), pixels))  # only their width is read
        validate_data(self, rows, reset=reset, skip_check_array=True)
        if array.ndim == 3:
            return array
        shape = self.image_shape or (math.isqrt(pixels),) * 2
        if len(shape) != 2 or math.prod(shape) != pixels:
            raise InputError(f"rows of {pixels:,} values are not images shaped {shape}: set image_shape")
        return array.reshape(len(array), *shape)

    def fit(self, X: Any, y: Any = None) -> Self:
        self._n_features_out = self._configured().transform(self._images(X, reset=True)[:1]).shape[1]
        return self

    def transform(self, X: Any) -> Array:
        return self._configured().transform(self._images(X, reset=False))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns that `transform` gives: lbp0, lbp1 and so on."""
        if not hasattr(self, "_n_features_out"):  # scikit-learn's own check passes any estimator that needs no fit
            raise NotFittedError("the number of features depends on the images' size: call fit first")
        return super().get_feature_names_out(input_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.three_d_array, tags.transformer_tags.preserves_dtype = False, True, []
        return tags


class LOBP(_Transformer, method="lobp"): ...


class OBP(_Transformer, method="obp"): ...


class CBP(_Transformer, method="cbp"): ...


class LBP(_Transformer, method="lbp"): ...


class WLD(_Transformer, method="wld"): ...


class WDOLBP(_Transformer, method="wdolbp"): ...


class HOG(_Transformer, method="hog"): ...


class NearestNeighbor(ClassifierMixin, BaseEstimator):
    """The label of the nearest training row, by a metric of `fastlbp.cdist`. The earlier row wins a tie."""

    def __init__(self, metric: str = "chi2", p: float | None = None) -> None:
        self.metric, self.p = metric, p

    def _distance(self) -> dict[str, Any]:
        return {"metric": self.metric, "p": self.p if self.metric == "minkowski" else None}  # a grid may cross them

    def fit(self, X: Any, y: Any) -> Self:
        # Plain rows, not a packed Gallery, whose layout suits only the processor that made it.
        self.features_, labels = validate_data(self, X, y, copy=True)
        check_classification_targets(labels)
        Comparison.of(**self._distance()).matcher(self.features_[:1])
        self.classes_, self.class_of_row_ = np.unique(labels, return_inverse=True)
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        nearest = search(validate_data(self, X, reset=False), self.features_, k=1, **self._distance()).indices
        return self.classes_[self.class_of_row_[nearest[:, 0]]]
