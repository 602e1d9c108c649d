"""The methods and nearest-neighbour search as scikit-learn estimators. Needs the `sklearn` extra."""

import math
from dataclasses import fields, make_dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from fastlbp.arrays import Array
from fastlbp.captures.grey import as_grey
from fastlbp.errors import InputError, whole_number
from fastlbp.matching.comparison import Comparison, takes_metric
from fastlbp.matching.search import search
from fastlbp.methods import method_class
from fastlbp.methods.base import Method
from fastlbp.methods.custom import fitted_copy, learns, resolved


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A method as a transformer. It takes images (n, h, w), or flattened ones that are square or of `image_shape`.

    `fit` learns only the images' size: `n_features_in_` counts the pixels of one.
    The other parameters are those of the fastlbp method of the same name. A coding method gives one record for each
    image, which only `NearestNeighbor(method=...)` can compare.
    """

    _method: ClassVar[type[Method]]
    image_shape: tuple[int, int] | None

    def _configured(self) -> Method:
        return self._method(**{field.name: getattr(self, field.name) for field in fields(self._method) if field.repr})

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
        self._n_features_out = self._configured().transform(self._images(X, reset=True)[:1]).size
        return self

    def transform(self, X: Any) -> Array:
        return self._configured().transform(self._images(X, reset=False))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Give the names of the columns of `transform`: lbp0, lbp1 and so on."""
        if not hasattr(self, "_n_features_out"):  # scikit-learn's own check passes any estimator that needs no fit
            raise NotFittedError("the number of features depends on the images' size: call fit first")
        return super().get_feature_names_out(input_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.three_d_array, tags.transformer_tags.preserves_dtype = False, True, []
        return tags


def _transformer(name: str) -> type[Any]:
    """Make a method's transformer. It is a dataclass, since scikit-learn finds parameters in a class's signature."""
    method = method_class(name)
    parameters = [(field.name, Any, field.default) for field in fields(method) if field.repr]
    parameters.append(("image_shape", Any, None))
    namespace = {"_method": method, "__module__": __name__, "__doc__": _Transformer.__doc__}
    return make_dataclass(
        method.__name__, parameters, bases=(_Transformer,), namespace=namespace, repr=False, eq=False, kw_only=True
    )


LOBP = _transformer("lobp")
OBP = _transformer("obp")
CBP = _transformer("cbp")
LBP = _transformer("lbp")
WLD = _transformer("wld")
WDOLBP = _transformer("wdolbp")
HOG = _transformer("hog")
CompCode = _transformer("compcode")
OrdinalCode = _transformer("ordinal")
BOCV = _transformer("bocv")
EBOCV = _transformer("ebocv")
HOC = _transformer("hoc")
DRCC = _transformer("drcc")
Elastic = _transformer("elastic")
ElasticWide = _transformer("elastic-wide")


class NearestNeighbor(ClassifierMixin, BaseEstimator):
    """A classifier that predicts the label of the nearest training row. The earlier row wins a tie.

    Parameters
    ----------
    metric, p
        As in `fastlbp.cdist`. The default is the method's own distance, or else chi-square.
    method : transformer of this module, fastlbp.Method, function or name, optional
        The method that made the features, which bit templates need. With it, X may also be images (n, h, w),
        and a copy of a method that has a `fit` is then fitted on them.

    Examples
    --------
    >>> from fastlbp.sklearn import BOCV, NearestNeighbor
    >>> palms = fastlbp.synthetic_palms(3, 1)
    >>> model = NearestNeighbor(method=BOCV()).fit(palms.images, palms.labels)
    >>> model.kneighbors(palms.images[:2], 1, return_distance=False).tolist()
    [[0], [1]]
    """

    def __init__(self, metric: str | None = None, p: float | None = None, method: Any = None) -> None:
        self.metric, self.p, self.method = metric, p, method

    def _fitted_method(self, X: Any, labels: Array) -> Method | None:
        if self.method is None:
            return None
        kind = self.method._configured() if isinstance(self.method, _Transformer) else resolved(self.method)
        method = kind() if isinstance(kind, type) else kind
        return fitted_copy(method, as_grey(X), labels) if learns(method) and np.ndim(X) == 3 else method

    def _distance(self) -> dict[str, Any]:
        method = self.method_
        metric = self.metric or (None if method else "chi2")
        # A grid may cross a metric with a method that takes none, and p with any metric.
        metric = metric if takes_metric(method) else None
        return {"method": method, "metric": metric, "p": self.p if metric == "minkowski" else None}

    def _features(self, X: Any, reset: bool) -> Array:
        method, array = Comparison.of(**self._distance()).method, np.asarray(X)
        if method is not None and array.ndim == 3:
            X = array = method.transform(array)
        return array.copy() if array.dtype.names else validate_data(self, X, reset=reset, copy=reset)

    def fit(self, X: Any, y: Any) -> Self:
        labels = column_or_1d(y, warn=True)
        check_consistent_length(X, labels)
        check_classification_targets(labels)
        self.method_ = self._fitted_method(X, labels)
        # The rows are kept plain, because a packed Gallery suits only the processor that made it.
        features = self._features(X, reset=True)
        Comparison.of(**self._distance()).matcher(features[:1])
        self.features_, (self.classes_, self.class_of_row_) = features, np.unique(labels, return_inverse=True)
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int = 5, return_distance: bool = True) -> Any:
        """Find the nearest training rows of each row of X, nearest first.

        Parameters
        ----------
        X : array_like, optional
            The default is the training rows, of which none is then its own neighbour.
        n_neighbors : int
        return_distance : bool

        Returns
        -------
        distances, indices : ndarray, shaped (rows, n_neighbors)
            Without `return_distance`, only the indices are given.
        """
        check_is_fitted(self, "features_")
        k = whole_number("n_neighbors", n_neighbors, 1, len(self.features_) - (X is None))
        probes = self.features_ if X is None else self._features(X, reset=False)
        distances, indices = search(probes, self.features_, k + (X is None), **self._distance())
        if X is None:
            others = np.argsort(indices == np.arange(len(indices))[:, np.newaxis], axis=1, kind="stable")[:, :k]
            distances, indices = (np.take_along_axis(array, others, axis=1) for array in (distances, indices))
        return (distances, indices) if return_distance else indices

    def predict(self, X: Any) -> Array:
        nearest = self.kneighbors(X, 1, return_distance=False)[:, 0]
        return self.classes_[self.class_of_row_[nearest]]
