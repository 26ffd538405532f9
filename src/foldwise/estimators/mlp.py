"""Multilayer perceptrons as scikit-learn estimators."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from foldwise.errors import FoldwiseError
from foldwise.estimators.base import Floats
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.mlp_base import NetworkEstimator, ValidationRows
from foldwise.estimators.mlp_summary import NetworkSummary
from foldwise.estimators.regressor import TableRegressor
from foldwise.estimators.sklearn_bases import available_if
from foldwise.model_selection.splitting import CVLike
from foldwise.nn import Activation, Layer, Optimizer
from foldwise.nn.network import run_backward_pass, run_forward_pass
from foldwise.nn.training import Callback
from foldwise.preprocessing.input_validation import MatrixLike, VectorLike
from foldwise.preprocessing.offsets import OFFSET_REQUESTS, OffsetLike, attach_offsets

_requires_plain_recipe = available_if(
    lambda model: model.recipe == "plain", 'partial_fit requires recipe="plain".'
)


@dataclass(eq=False, repr=False)
class _MLP(NetworkEstimator):
    recipe: Literal["tuned", "plain"] = "tuned"
    _: KW_ONLY
    hidden: int | Sequence[int] | None = None
    activation: str | Activation | Sequence[str | Activation] | None = None
    layers: Sequence[Layer] | None = None
    dropout: float | None = None
    embedding: Literal["piecewise_linear", "periodic", "none"] | None = None
    init: str | Sequence[ArrayLike] | None = None
    standardize: bool = True
    optimizer: str | Optimizer | None = None
    learning_rate: float | Callable[[int], float] | None = None
    schedule: str | Callable[[float], float] | None = None
    weight_decay: float | None = None
    gradient: Literal["mean", "sum"] = "mean"
    shuffle: bool = True
    batch_size: int | Literal["full"] | None = None
    epochs: int | None = None
    patience: int | None = None
    stop_at: int | None = None
    callbacks: Callback | Sequence[Callback] | None = None
    dtype: DTypeLike = "float32"
    cv: CVLike = 5
    random_state: int | None = 0
    n_jobs: int | None = None
    device: str = "cpu"

    def summary(self) -> NetworkSummary:
        """Return each layer's inputs, outputs and number of parameters.

        Returns
        -------
        NetworkSummary
            The table, which prints in a terminal and in a notebook.

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.MLPRegressor("plain", hidden=(4,), epochs=1).fit([[0], [2]], [0, 1])
        >>> model.summary().parameter_counts
        (8, 0, 5)
        """
        self.check_is_fitted()
        return NetworkSummary.from_ensemble(self.ensemble_, self.epochs_)

    def weights(self, network: int = 0) -> list[list[Floats]]:
        """Return the parameters of one network, in its standardised units.

        Parameters
        ----------
        network : int, default=0
            The index of the network. The tuned recipe has one per fold.

        Returns
        -------
        list of list of ndarray
            For each of `layers_`, copies of its parameter arrays. A `Dense` layer has W of shape
            (n_outputs, n_inputs) and b of shape (n_outputs, 1).

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.MLPRegressor("plain", hidden=(4,), epochs=1).fit([[0], [2]], [0, 1])
        >>> [[array.shape for array in layer] for layer in model.weights()]
        [[(4, 1), (4, 1)], [], [(1, 4), (1, 1)]]
        """
        self.check_is_fitted()
        weights = self.ensemble_.weights
        if network not in range(len(weights)):
            raise FoldwiseError(f"network must be from 0 to {len(weights) - 1}, not {network!r}.")
        return self.ensemble_.network.unpack(weights[network].astype(np.float64))

    def inputs(self, X: MatrixLike) -> Floats:
        """Return the input of the first layer: scaled numbers, then encoded categories.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The features.

        Returns
        -------
        ndarray of shape (n_rows, n_inputs)

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.MLPRegressor("plain", hidden=(4,), epochs=1).fit([[0], [2]], [0, 1])
        >>> model.inputs([[0], [2]]).tolist()
        [[-1.0], [1.0]]
        """
        self.check_is_fitted()
        encoder = copy(self)  # an exposure or offset is not an input, so it is not required
        encoder.encoding_ = replace(self.encoding_, offset_sources=())
        return self.ensemble_.scaling.transform(encoder.encode_features(X), np.float64)

    def layer_outputs(self, X: MatrixLike, network: int = 0) -> list[Floats]:
        """Return the output of each layer of one network, without dropout.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The features.
        network : int, default=0
            The index of the network. The tuned recipe has one per fold.

        Returns
        -------
        list of ndarray of shape (n_rows, n_outputs)
            One array for each of `layers_`, in the network's standardised units.

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.MLPRegressor("plain", hidden=(4,), epochs=1).fit([[0], [2]], [0, 1])
        >>> [output.shape for output in model.layer_outputs([[0], [2]])]
        [(2, 4), (2, 4), (2, 1)]
        """
        parameters = self.weights(network)
        activations = run_forward_pass(self.layers_, parameters, self.inputs(X).T)
        return [output.T for output in activations[1:]]

    def gradients(
        self,
        X: MatrixLike,
        y: ArrayLike,
        network: int = 0,
        *,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
    ) -> list[list[Floats]]:
        """Return the gradient of the loss on one batch, without dropout or weight decay.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The target.
        network : int, default=0
            The index of the network. The tuned recipe has one per fold.
        exposure, offset : array-like of shape (n_rows,), float or str, optional
            Required if a regressor's `fit` had them, as in its `predict`.

        Returns
        -------
        list of list of ndarray
            The gradient of each array of `weights`, with the same shapes and units.

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.MLPRegressor("plain", hidden=(4,), epochs=1).fit([[0], [2]], [0, 1])
        >>> weight_gradient, bias_gradient = model.gradients([[0], [2]], [0, 1])[0]
        >>> weight_gradient.shape
        (4, 1)
        """
        parameters = self.weights(network)
        data = self._encode_dataset(attach_offsets(X, exposure, offset), y)
        data = self._apply_class_weights(self._bind_offset(data))
        activations = run_forward_pass(self.layers_, parameters, self.inputs(X).T)
        target = self.ensemble_.target_scaler.select_fold(network).transform(data.target)[0]
        row_weights = np.ones(data.features.row_count) if data.weights is None else data.weights
        row_weights = row_weights if self.gradient == "sum" else row_weights / row_weights.sum()
        grad = self._train_step.family.compute_gradient(activations[-1], target) * row_weights
        gradients = run_backward_pass(self.layers_, parameters, activations, grad)
        return self.ensemble_.network.unpack(np.concatenate([g.ravel() for g in gradients]))


@dataclass(eq=False, repr=False)
class MLPRegressor(_MLP, TableRegressor):
    """A multilayer perceptron that minimises half the deviance, for one or several targets.

    Parameters
    ----------
    recipe : {"tuned", "plain"}, default="tuned"
        The preset that supplies each parameter that is None. "tuned" adds input embeddings, trains
        one network per fold of `cv`, stops all at the epoch of least validation loss, and averages
        their predictions. "plain" trains one network of dense layers on all rows.
    family : {"gaussian", "poisson", "negative_binomial", "gamma", "tweedie"}, default="gaussian"
        The distribution of the target. "gaussian" is least squares; the others have the log link.
    power : float or "cv", default=1.5
        The Tweedie variance power, between 1 and 2. "cv" selects it by out-of-fold likelihood.
    theta : float, optional
        The negative binomial's θ, in variance = μ + μ²/θ. By default it is estimated.
    exposure_weights : bool, default=False
        Whether a gamma or Tweedie target is a sum over its exposure, as a policy's claims are.
    non_negative : bool, default=False
        Whether to raise negative predictions and bounds to 0. The log link gives none.
    hidden : int or sequence of int, optional
        Widths of the hidden layers, at most 16,384 each. Tuned: from (64, 64) to (128, 128, 128),
        by the numbers of rows and outputs. Plain: (100,).
    activation : str, Activation or sequence of them, optional
        One for all hidden layers, or one per layer. The names are "identity", "relu",
        "leaky_relu", "sigmoid", "tanh", "selu", "gelu" and "mish". Tuned: "gelu". Plain: "relu".
    layers : sequence of Layer, optional
        Custom layers, which replace `hidden`, `activation` and `dropout`. A dense output layer is
        appended unless they contain `nn.Dense()` or end in a `Dense` of the required width.
    dropout : float, optional
        Dropout probability after each hidden layer, in [0, 1). Tuned: 0.05 to 0.1. Plain: 0.
    embedding : {"piecewise_linear", "periodic", "none"}, optional
        The tuned recipe's embedding of each continuous input, by default "piecewise_linear".
    init : {"he", "glorot", "lecun", "small"} or sequence of array-like, optional
        The initialiser, by default "he", or the initial arrays [W1, b1, ...], where each W has
        shape (n_outputs, n_inputs).
    standardize : bool, default=True
        Whether to scale numeric inputs, and to standardise y. Tuned: by median and robust spread,
        with a soft clip. Plain: by mean and standard deviation.
    optimizer : {"sgd", "momentum", "adam", "adamw", "averaged_adamw"} or Optimizer, optional
        Tuned: `nn.AveragedAdamW` with beta2=0.95. Plain: "adam".
    learning_rate : float or callable, optional
        A positive number, or a function of the step number, counted from 1.
        Tuned: 0.025 * clip(n_rows / 3000, 0.1, 1). Plain: 0.001.
    schedule : {"constant", "linear", "cosine", "cyclic"} or callable, optional
        Maps the completed fraction of training to a factor on the learning rate.
        Tuned: "linear". Plain: "constant".
    weight_decay : float, optional
        λ. AdamW adds λ·w to the direction, and other optimisers add it to the gradient. Biases are
        exempt. With AdamW the default is clip(700 / n_rows, 0.01, 0.1) (tuned) or 0.01 (plain),
        and otherwise 0.
    gradient : {"mean", "sum"}, default="mean"
        The reduction of the gradient over the rows of a batch.
    shuffle : bool, default=True
        Whether to shuffle the rows in each epoch.
    batch_size : int or "full", optional
        Rows per step. Tuned: about n_rows / 32, from 16 to 256. Plain: 32.
    epochs : int, optional
        The length of the schedule. Tuned: 40, or 20 above 50,000 rows, or 10 above 500,000.
        Above a million rows, as many as read ten million rows.
        Plain: 100.
    patience : int, optional
        Stop after this many epochs without a lower validation loss, and restore the best epoch.
        Tuned: max(3, epochs // 5). Plain: no early stopping.
    stop_at : int, optional
        Train on all rows and stop after this epoch, which must not exceed `epochs`.
    callbacks : callable or sequence of callable, optional
        Called with an `nn.Epoch` after each epoch. A true return value stops training.
    dtype : {"float32", "float64"}, default="float32"
        The precision of training.
    cv : int, float, "loo", splitter or iterable, default=5
        The number of folds, a validation fraction, leave-one-out, a scikit-learn splitter, or
        (training indices, validation indices) pairs.
    random_state : int or None, default=0
        The seed of the folds, initial weights, shuffles and dropout masks.
    n_jobs : int, optional
        The number of threads, by default one per core. It does not affect results.
    device : {"cpu", "cuda"}, default="cpu"
        The training device. Prediction always runs on the CPU.

    Attributes
    ----------
    layers_ : tuple of Layer
        All layers of each network, including the input and output layers.
    epochs_ : int
        The epoch of the fitted weights.
    curve_ : Curve
        The training and validation loss after each epoch.
    chosen_params_ : dict of str to int
        The `epochs` and `stop_at` that repeat the selected training length on all rows.
    n_features_in_ : int
        The number of columns in the training X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. Defined only if X had column names.

    Examples
    --------
    >>> import numpy as np
    >>> import foldwise as fw
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> y = X[:, 0] * X[:, 1]
    >>> model = fw.MLPRegressor("plain", hidden=(32,), learning_rate=0.01).fit(X, y)
    >>> model.predict(X).shape, model.score(X, y) > 0.9
    ((300,), True)
    """

    __metadata_request__partial_fit = OFFSET_REQUESTS

    def fit(
        self,
        X: MatrixLike,
        y: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
        groups: VectorLike | None = None,
        *,
        validation: ValidationRows | None = None,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
    ) -> Self:
        """Train from new initial weights.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The features. A frame may contain categories, dates and missing values.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The target, in the range of the family.
        sample_weight : array-like of shape (n_rows,), optional
            The non-negative weight of each row's loss.
        groups : array-like of shape (n_rows,), optional
            Group labels. No group is split between folds.
        validation : tuple (X, y) or (X, y, dict), optional
            Validation rows, which replace cross-validation. The dict holds their "exposure" and
            "offset", unless those are columns of X.
        exposure, offset : array-like of shape (n_rows,) or str, optional
            A factor on each row's mean and an addend to its raw score, or the columns of X that
            hold them. An exposure requires a family with the log link.

        Returns
        -------
        self

        Raises
        ------
        FitError
            If training diverges.

        Examples
        --------
        >>> import numpy as np
        >>> import foldwise as fw
        >>> X = np.random.default_rng(0).normal(size=(100, 3))
        >>> y, model = X[:, 0], fw.MLPRegressor("plain", epochs=5)
        >>> model.fit(X[:80], y[:80], validation=(X[80:], y[80:])).curve_.validation.shape
        (5,)
        """
        X = attach_offsets(X, exposure, offset)
        return self._fit_rows(X, y, sample_weight, groups, validation)

    @_requires_plain_recipe
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
    ) -> Self:
        """Train for one more epoch. Available only with recipe="plain".

        The first call fixes the columns and their scaling.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The target.
        sample_weight : array-like of shape (n_rows,), optional
            The non-negative weight of each row's loss.
        exposure, offset : array-like of shape (n_rows,) or str, optional
            As in `fit`. Each is required in every call if the first had it.

        Returns
        -------
        self

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.MLPRegressor("plain").partial_fit([[0], [2]], [0, 1])
        >>> model.partial_fit([[1], [3]], [0.5, 1.5]).epochs_
        2
        """
        if self.estimates_shape:
            (name,) = self.create_initial_family().shape
            raise FoldwiseError(
                f"partial_fit cannot estimate {name} from one batch. Pass a number as {name}."
            )
        return self._fit_epoch(attach_offsets(X, exposure, offset), y, sample_weight)


@dataclass(eq=False, repr=False)
class MLPClassifier(_MLP, TableClassifier):
    """A multilayer perceptron that minimises cross-entropy.

    It has one logistic output for two classes, and one softmax output per class for more.

    Parameters
    ----------
    recipe : {"tuned", "plain"}, default="tuned"
        The preset that supplies each parameter that is None. "tuned" adds input embeddings, trains
        one network per fold of `cv`, stops all at the epoch of least validation loss, and averages
        their scores. "plain" trains one network of dense layers on all rows.
    hidden : int or sequence of int, optional
        Widths of the hidden layers, at most 16,384 each. Tuned: from (64, 64) to (128, 128, 128),
        by the numbers of rows and outputs. Plain: (100,).
    activation : str, Activation or sequence of them, optional
        One for all hidden layers, or one per layer. The names are "identity", "relu",
        "leaky_relu", "sigmoid", "tanh", "selu", "gelu" and "mish". Tuned: "gelu". Plain: "relu".
    layers : sequence of Layer, optional
        Custom layers, which replace `hidden`, `activation` and `dropout`. A dense output layer is
        appended unless they contain `nn.Dense()` or end in a `Dense` of the required width.
    dropout : float, optional
        Dropout probability after each hidden layer, in [0, 1). Tuned: 0.05 to 0.1. Plain: 0.
    embedding : {"piecewise_linear", "periodic", "none"}, optional
        The tuned recipe's embedding of each continuous input, by default "piecewise_linear".
    init : {"he", "glorot", "lecun", "small"} or sequence of array-like, optional
        The initialiser, by default "he", or the initial arrays [W1, b1, ...], where each W has
        shape (n_outputs, n_inputs).
    standardize : bool, default=True
        Whether to scale numeric inputs. Tuned: by median and robust spread,
        with a soft clip. Plain: by mean and standard deviation.
    optimizer : {"sgd", "momentum", "adam", "adamw", "averaged_adamw"} or Optimizer, optional
        Tuned: `nn.AveragedAdamW` with beta2=0.95. Plain: "adam".
    learning_rate : float or callable, optional
        A positive number, or a function of the step number, counted from 1.
        Tuned: 0.025 * clip(n_rows / 3000, 0.1, 1). Plain: 0.001.
    schedule : {"constant", "linear", "cosine", "cyclic"} or callable, optional
        Maps the completed fraction of training to a factor on the learning rate.
        Tuned: "linear". Plain: "constant".
    weight_decay : float, optional
        λ. AdamW adds λ·w to the direction, and other optimisers add it to the gradient. Biases are
        exempt. With AdamW the default is clip(700 / n_rows, 0.01, 0.1) (tuned) or 0.01 (plain),
        and otherwise 0.
    gradient : {"mean", "sum"}, default="mean"
        The reduction of the gradient over the rows of a batch.
    shuffle : bool, default=True
        Whether to shuffle the rows in each epoch.
    batch_size : int or "full", optional
        Rows per step. Tuned: about n_rows / 32, from 16 to 256. Plain: 32.
    epochs : int, optional
        The length of the schedule. Tuned: 40, or 20 above 50,000 rows, or 10 above 500,000.
        Above a million rows, as many as read ten million rows.
        Plain: 100.
    patience : int, optional
        Stop after this many epochs without a lower validation loss, and restore the best epoch.
        Tuned: max(3, epochs // 5). Plain: no early stopping.
    stop_at : int, optional
        Train on all rows and stop after this epoch, which must not exceed `epochs`.
    callbacks : callable or sequence of callable, optional
        Called with an `nn.Epoch` after each epoch. A true return value stops training.
    dtype : {"float32", "float64"}, default="float32"
        The precision of training.
    cv : int, float, "loo", splitter or iterable, default=5
        The number of folds, a validation fraction, leave-one-out, a scikit-learn splitter, or
        (training indices, validation indices) pairs.
    random_state : int or None, default=0
        The seed of the folds, initial weights, shuffles and dropout masks.
    n_jobs : int, optional
        The number of threads, by default one per core. It does not affect results.
    device : {"cpu", "cuda"}, default="cpu"
        The training device. Prediction always runs on the CPU.
    class_weight : "balanced" or dict, optional
        A factor on the weight of each class's rows. "balanced" equalises the class totals.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    threshold_ : float
        With two classes, `classes_[1]` is predicted if its probability exceeds this value.
    layers_ : tuple of Layer
        All layers of each network, including the input and output layers.
    epochs_ : int
        The epoch of the fitted weights.
    curve_ : Curve
        The training and validation loss after each epoch.
    chosen_params_ : dict of str to int
        The `epochs` and `stop_at` that repeat the selected training length on all rows.
    n_features_in_ : int
        The number of columns in the training X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. Defined only if X had column names.

    Examples
    --------
    >>> import numpy as np
    >>> import foldwise as fw
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> y = X[:, 0] * X[:, 1] > 0
    >>> model = fw.MLPClassifier("plain", hidden=(32,), learning_rate=0.01).fit(X, y)
    >>> model.predict_proba(X).shape, model.score(X, y) > 0.9
    ((300, 2), True)
    """

    _: KW_ONLY
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None

    _declared_classes = None  # the `classes` of the `partial_fit` call in progress

    def fit(
        self,
        X: MatrixLike,
        y: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
        groups: VectorLike | None = None,
        *,
        validation: ValidationRows | None = None,
    ) -> Self:
        """Train from new initial weights.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The features. A frame may contain categories, dates and missing values.
        y : array-like of shape (n_rows,)
            The class labels.
        sample_weight : array-like of shape (n_rows,), optional
            The non-negative weight of each row's loss.
        groups : array-like of shape (n_rows,), optional
            Group labels. No group is split between folds.
        validation : tuple (X, y), optional
            Validation rows, which replace cross-validation.

        Returns
        -------
        self

        Raises
        ------
        FitError
            If training diverges.

        Examples
        --------
        >>> import numpy as np
        >>> import foldwise as fw
        >>> X = np.random.default_rng(0).normal(size=(100, 3))
        >>> y, model = X[:, 0] > 0, fw.MLPClassifier("plain", epochs=5)
        >>> model.fit(X[:80], y[:80], validation=(X[80:], y[80:])).curve_.validation.shape
        (5,)
        """
        return self._fit_rows(X, y, sample_weight, groups, validation)

    @_requires_plain_recipe
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for one more epoch. Available only with recipe="plain".

        The first call fixes the classes, the columns and their scaling.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The class labels.
        classes : array-like of shape (n_classes,), optional
            All class labels. Required in the first call if its `y` lacks any.
        sample_weight : array-like of shape (n_rows,), optional
            The non-negative weight of each row's loss.

        Returns
        -------
        self

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.MLPClassifier("plain").partial_fit([[0]], ["no"], classes=["no", "yes"])
        >>> model.partial_fit([[1]], ["yes"]).classes_.tolist()
        ['no', 'yes']
        """
        if isinstance(self.class_weight, str):
            raise FoldwiseError(
                f"partial_fit cannot compute class_weight={self.class_weight!r} from one batch. "
                "Pass class_weight as a dict."
            )
        fitted = self.classes_.tolist() if self.__sklearn_is_fitted__() else None
        if classes is not None and fitted and set(np.asarray(classes).tolist()) != set(fitted):
            raise FoldwiseError(f"classes must match the first call to partial_fit: {fitted}.")
        self._declared_classes = classes
        try:
            return self._fit_epoch(X, y, sample_weight)
        finally:
            del self._declared_classes

    def _fit_target(self, y: Any) -> Floats:
        if self._declared_classes is None:
            return super()._fit_target(y)
        super()._fit_target(self._declared_classes)
        return self.encode_target(y)
