"""An image classifier: an unsupervised network, followed by a linear readout."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import TransformerTags

from cortex.estimators.checks import check_fitted, validate_labels
from cortex.estimators.coder import Features, find_coder, split_into_batches, stack_features
from cortex.estimators.images import check_value_scale, rescale_to_uint8, validate_images
from cortex.estimators.readout import Readout, ReadoutRecord, Rule, compute_decision_values
from cortex.network.parts import Pair
from cortex.protocol import Array, NonNegativeInt
from cortex.protocol.params import validate_argument
from cortex.simulator import Simulator
from cortex.simulator.placement import Actors
from cortex.simulator.snapshot import NetworkSnapshot, SnapshotRecord
from cortex.storage.module_file import Storable, restore_tuples


class ImageClassifierFit(msgspec.Struct):
    model: str
    params: dict[str, Any]
    snapshot: SnapshotRecord
    readout: ReadoutRecord
    value_range: tuple[float, float]
    shape: Pair


class ImageClassifierRecord(msgspec.Struct):
    settings: dict[str, Any]  # the constructor's arguments
    fit: ImageClassifierFit | None = None


class ImageClassifier(Storable[ImageClassifierRecord], ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier of grayscale images.

    A network learns the images without labels, and a `Readout` is fitted to its output. The
    minimum and maximum values seen in `fit` are mapped to black and white.

    Parameters
    ----------
    model : {"sparsey", "htm", "belief"}, default "sparsey"
        The model of the network.
    seed : int, default 0
        The seed of the network and of the training order.
    params : mapping, optional
        The fields of the model's `ImageCoder`. A search addresses one as `params__name`.
    readout : {"ridge", "hebbian"}, default "ridge"
        The `rule` of the `Readout`.
    ridge : float, optional
        The `ridge` of the `Readout`. The default is 0.05 for Sparsey and 0.1 otherwise.
    shape : (int, int), optional
        The height and width of flattened images. By default they are square.
    actors : int or str, default 0
        As for `Simulator`. It never changes a result.
    cluster : str, optional
        As for `Simulator`.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The sorted labels.
    coder_ : ImageCoder
        The model's settings.
    readout_ : Readout
        The fitted readout.
    snapshot_ : NetworkSnapshot
        The trained network.
    shape_ : (int, int)
        The height and width of the training images.
    value_range_ : (float, float)
        The minimum and maximum of the training images.
    """

    _record_type = ImageClassifierRecord

    def __init__(
        self,
        model: str = "sparsey",
        seed: int = 0,
        *,
        params: Mapping[str, Any] | None = None,
        readout: Rule = "ridge",
        ridge: float | None = None,
        shape: tuple[int, int] | None = None,
        actors: Actors = 0,
        cluster: str | None = None,
    ) -> None:
        self.model = model
        self.seed = seed
        self.params = params
        self.readout = readout
        self.ridge = ridge
        self.shape = shape
        self.actors = actors
        self.cluster = cluster

    def set_params(self, **params: Any) -> Self:
        """Set constructor arguments and return self. `params__name` sets one key of `params`."""
        prefix = "params__"
        model_params = {
            key.removeprefix(prefix): params.pop(key) for key in [*params] if prefix in key
        }
        super().set_params(**params)
        if model_params:
            self.params = {**(self.params or {}), **model_params}
        return self

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the classifier, discarding any earlier fit.

        Parameters
        ----------
        X : array-like of shape (samples, height, width) or (samples, height * width)
            Grayscale images of any numeric type.
        y : array-like of shape (samples,)
            Class labels of any type.

        Returns
        -------
        self
        """
        coder = find_coder(validate_argument("model", self.model, str)).from_table(
            self.params or {}
        )
        readout = Readout(self.readout, coder.ridge if self.ridge is None else self.ridge)
        readout.check()
        seed = validate_argument("seed", self.seed, NonNegativeInt)
        raw_images = validate_images(X, validate_argument("shape", self.shape, Pair | None))
        labels = validate_labels(y, raw_images)
        value_range = (float(raw_images.min()), float(raw_images.max()))
        # Macs stop learning after their first inputs, and data sets are often sorted by class.
        order = np.random.default_rng(seed).permutation(len(raw_images))
        images = np.concatenate(
            [rescale_to_uint8(batch, value_range) for batch in split_into_batches(raw_images)]
        )[order]
        with Simulator(
            coder.build_network(images.shape[1:], seed), self.actors, self.cluster
        ) as simulator:
            coder.train_network(simulator, images)
            snapshot = NetworkSnapshot.from_simulator(simulator)
            features = stack_features(
                [coder.compute_features(simulator, batch) for batch in split_into_batches(images)]
            )
        self.readout_ = readout.fit(features, labels[order])
        self.coder_ = coder
        self.snapshot_ = snapshot
        self.value_range_ = value_range
        self.shape_ = images.shape[1:]
        self.n_features_in_ = images[0].size
        self.classes_ = readout.classes_
        return self

    def transform(self, X: ArrayLike) -> Features:
        """Return the features that the readout receives. Codes are sparse.

        Parameters
        ----------
        X : array-like of shape (samples, height, width) or (samples, height * width)
            Grayscale images of any numeric type.

        Returns
        -------
        array or SciPy sparse array of shape (samples, features)
        """
        return stack_features(list(self._iterate_features(X)))

    def fit_transform(self, X: ArrayLike, y: ArrayLike) -> Features:
        """Call `fit`, then `transform`.

        Parameters
        ----------
        X : array-like of shape (samples, height, width) or (samples, height * width)
            Grayscale images of any numeric type.
        y : array-like of shape (samples,)
            Class labels of any type.

        Returns
        -------
        array or SciPy sparse array of shape (samples, features)
        """
        return self.fit(X, y).transform(X)

    def scores(self, X: ArrayLike) -> Array:
        """Return the score of each class. The highest score is the prediction.

        Parameters
        ----------
        X : array-like of shape (samples, height, width) or (samples, height * width)
            Grayscale images of any numeric type.

        Returns
        -------
        float32 array of shape (samples, classes)
        """
        return np.vstack([self.readout_.scores(batch) for batch in self._iterate_features(X)])

    def decision_function(self, X: ArrayLike) -> Array:
        """Return `scores`; for two classes, the second score minus the first.

        Parameters
        ----------
        X : array-like of shape (samples, height, width) or (samples, height * width)
            Grayscale images of any numeric type.

        Returns
        -------
        float32 array of shape (samples, classes), or (samples,) for two classes
        """
        return compute_decision_values(self.scores(X))

    def predict(self, X: ArrayLike) -> Array:
        """Return the label with the highest score.

        Parameters
        ----------
        X : array-like of shape (samples, height, width) or (samples, height * width)
            Grayscale images of any numeric type.

        Returns
        -------
        array of shape (samples,)
        """
        class_indices = self.scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    def export_record(self) -> ImageClassifierRecord:
        names = ("model", "seed", "params", "readout", "ridge", "shape", "actors", "cluster")
        record = ImageClassifierRecord({name: getattr(self, name) for name in names})
        if hasattr(self, "classes_"):
            record.fit = ImageClassifierFit(
                self.coder_.name,
                self.coder_.to_table(),
                self.snapshot_.to_record(),
                self.readout_.export_record(),
                self.value_range_,
                self.shape_,
            )
        return record

    def _import_record(self, record: ImageClassifierRecord) -> None:
        settings = record.settings | {"shape": restore_tuples(record.settings.get("shape"))}
        ImageClassifier.__init__(self, **settings)
        if fit := record.fit:
            self.coder_ = find_coder(fit.model).from_table(fit.params)
            self.snapshot_ = NetworkSnapshot.from_record(fit.snapshot)
            self.readout_ = Readout.from_record(fit.readout)
            self.value_range_ = fit.value_range
            self.shape_ = fit.shape
            self.n_features_in_ = fit.shape[0] * fit.shape[1]
            self.classes_ = self.readout_.classes_

    def _iterate_features(self, X: ArrayLike) -> Iterator[Features]:
        check_fitted(self)
        images = validate_images(X, self.shape_)
        check_value_scale(images, self.value_range_)
        with self.snapshot_.borrow_simulator(self.actors, self.cluster) as simulator:
            for batch in split_into_batches(images):
                yield self.coder_.compute_features(
                    simulator, rescale_to_uint8(batch, self.value_range_)
                )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags
