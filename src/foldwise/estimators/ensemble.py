"""The weighted average of several estimators. docs/ensemble.md describes it."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from foldwise.data.column import Array, State
from foldwise.data.dataset import Dataset, scale_progress
from foldwise.data.features import Features
from foldwise.data.folds import OutOfFoldScores
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.family_settings import weight_by_exposure
from foldwise.estimators.regressor import TableRegressor
from foldwise.formatting import format_list, quote_text
from foldwise.model_selection.ensembling import (
    Blend,
    combine_held_out,
    fit_blend,
    fit_fold_blends,
)
from foldwise.preprocessing.preprocessor import Preprocessor, Usage


@dataclass(eq=False, repr=False)
class _Parameters(TableEstimator):
    members: Sequence[tuple[str, TableEstimator]] = ()
    _: KW_ONLY
    weights: Sequence[float] | None = None
    cv: Any = 5
    random_state: Any = 0


class _Ensemble(_Parameters):
    fits_other_estimators = _accepts_sparse = True

    members_: dict[str, TableEstimator]
    _blend: Blend

    @property
    def weights_(self) -> dict[str, float]:
        """The weight of each of `members_`, by name."""
        return dict(zip(self.members_, self._blend.weights.tolist(), strict=True))

    def fit_from_members(
        self,
        preprocessor: Preprocessor,
        target_values: Any,
        data: Dataset,
        members: dict[str, TableEstimator],
        held_out: Sequence[OutOfFoldScores],
        add_scorers: Callable[[int], OutOfFoldScores],
    ) -> OutOfFoldScores:
        """Like `fit_encoded`, from fitted `members` and their out-of-fold scores.

        `add_scorers(index)` is called for a member that is used, but lacks its fold models.
        """
        self._set_encoding(preprocessor, target_values)
        data = self._adapt_dataset(data)
        scores = self._combine_members(data, members, held_out, add_scorers)
        self.members = [(name, replace(member)) for name, member in self.members_.items()]
        self._finish_fit(data, scores)
        return scores

    def _combine_members(
        self,
        data: Dataset,
        members: dict[str, Any],
        held_out: Sequence[Any],
        add_scorers: Callable[[int], OutOfFoldScores] | None = None,
    ) -> OutOfFoldScores:
        if getattr(self, "exposure_weights", False):
            data = weight_by_exposure(data.sample)
        families = [member.family_ for member in members.values()]
        blend = self._create_given_blend(families) or fit_blend(data, families, held_out)
        self._set_members(members, blend)
        blends = [(np.arange(len(held_out[0].row_indices)), blend)]
        if self.weights is None:
            blends = fit_fold_blends(data, families, held_out)
        total_weights = np.sum([fold_blend.weights for _, fold_blend in blends], axis=0)
        held_out = [
            add_scorers(index) if add_scorers and weight and not scores.scorers else scores
            for index, (scores, weight) in enumerate(zip(held_out, total_weights, strict=True))
        ]
        return combine_held_out(blends, held_out)

    def _fit_with_offset(self, data: Dataset) -> OutOfFoldScores | None:
        return self._fit(data)  # each member binds the offset itself

    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        members = {name: replace(member) for name, member in self._list_members()}
        requires_held_out, held_out = data.requires_held_out or self.weights is None, []
        for index, member in enumerate(members.values()):
            progress = scale_progress(
                data.progress, index / len(members), (index + 1) / len(members)
            )
            member.learns_intervals = False
            held_out.append(
                member.fit_encoded(
                    self.encoding_,
                    self.get_target_values(data),
                    replace(data, requires_held_out=requires_held_out, progress=progress),
                )
            )
        if requires_held_out or _are_paired(held_out):
            return self._combine_members(data, members, held_out)
        blend = self._create_given_blend([member.family_ for member in members.values()])
        assert blend
        self._set_members(members, blend)
        return None

    def _list_members(self) -> list[tuple[str, Any]]:
        """Return `members`, or raise if that is invalid."""
        base = TableClassifier if isinstance(self, TableClassifier) else TableRegressor
        members = list(self.members) if isinstance(self.members, list | tuple) else []
        if not members or not all(
            isinstance(pair, list | tuple)
            and list(map(type, pair[:1])) == [str]
            and len(pair) == 2
            and isinstance(pair[1], base)
            and not pair[1].fits_other_estimators
            for pair in members
        ):
            raise FoldwiseError(
                "members must be a list of (name, estimator) pairs, each a single foldwise "
                f"{'classifier' if base is TableClassifier else 'regressor'}, not "
                f"{quote_text(self.members)}."
            )
        if len({name for name, _ in members}) < len(members):
            raise FoldwiseError("Two members have the same name. Give each its own.")
        formulas = sorted({getattr(member, "formula", None) or "" for _, member in members} - {""})
        if formulas[1:]:
            raise FoldwiseError(
                f"members has the formulas {format_list(list(map(quote_text, formulas)))}, but all "
                "members share the columns of one formula. Give formula= to only one member."
            )
        return members

    def _create_given_blend(self, member_families: Sequence[Any]) -> Blend | None:
        """Return None if the weights are to be learned."""
        temperature = getattr(self, "temperature", 1.0)
        if not (isinstance(temperature, Real) and 0 < float(temperature) < math.inf):
            raise FoldwiseError(f"temperature must be a positive number, not {temperature!r}.")
        if self.weights is None:
            return None
        weights: list[Any] = list(self.weights) if np.iterable(self.weights) else []
        if len(weights) != len(member_families) or not (
            all(isinstance(w, Real) and 0 <= float(w) < math.inf for w in weights) and sum(weights)
        ):
            raise FoldwiseError(
                f"weights must hold a non-negative number for each of the {len(member_families)} "
                f"members, not all 0, but it is {quote_text(self.weights)}."
            )
        return Blend(
            self.family_, member_families, np.divide(weights, sum(weights)), 1 / float(temperature)
        )

    def _set_members(self, members: dict[str, TableEstimator], blend: Blend) -> None:
        pairs = zip(members.items(), blend.weights, strict=True)
        self.members_ = dict(member for member, weight in pairs if weight)
        self._blend = blend.drop_unused_members()

    def _get_formula_member(self) -> TableEstimator | None:
        """Its formula decides which columns all members get."""
        return next((m for _, m in self._list_members() if getattr(m, "formula", None)), None)

    @property
    def _usage(self) -> Usage:
        is_unpenalized = any(m._usage == "unpenalized" for _, m in self._list_members())
        return "unpenalized" if is_unpenalized else "any"

    def _read_training_data(
        self, X: Any, y: Any, offset_columns: list[str]
    ) -> tuple[Table | Array, tuple[str, ...] | None, Any]:
        reader: Any = self._get_formula_member() or super()
        return reader._read_training_data(X, y, offset_columns)

    def _fit_preprocessor(
        self, inputs: Table | Array, names: tuple[str, ...] | None
    ) -> tuple[Preprocessor, Features]:
        reader: Any = self._get_formula_member() or super()
        return reader._fit_preprocessor(inputs, names)

    def _compute_scores(self, features: Features) -> Floats:
        scores = []
        for member in self.members_.values():
            if self.predicts_once:
                member = copy(member)
                member.predicts_once = True
            scores.append(member._compute_scores(member.convert_features(features)))
        return self._blend.combine_scores(scores)

    def compute_block_scores(self, numbers: Array, codes: Array) -> Floats:
        members = self.members_.values()
        return self._blend.combine_scores([m.compute_block_scores(numbers, codes) for m in members])

    def _get_state(self) -> State:
        return {
            "names": list(self.members_),
            "members": list(self.members_.values()),
            "weights": self._blend.weights.tolist(),
            "sharpness": self._blend.sharpness,
        }

    def _set_state(self, state: State) -> None:
        self.members_ = dict(zip(state["names"], state["members"], strict=True))
        families = [member.family_ for member in self.members_.values()]
        self._blend = Blend(self.family_, families, np.array(state["weights"]), state["sharpness"])
        if not self._blend.is_valid:
            raise FoldwiseError(
                "The saved ensemble has inconsistent members or weights. Fit the model again."
            )


def _are_paired(held_out: Sequence[OutOfFoldScores | None]) -> bool:
    """Whether all members have scores of the same validation rows, which intervals require."""
    rows = [scores.row_indices for scores in held_out if scores]
    return len(rows) == len(held_out) and all(np.array_equal(rows[0], other) for other in rows)


@dataclass(eq=False, repr=False)
class EnsembleRegressor(_Ensemble, TableRegressor):
    """A weighted average of regressors' predictions, with weights from cross-validation.

    Parameters
    ----------
    members : list of (str, estimator)
        Unfitted foldwise regressors, with distinct names. Clones are fitted on the folds of `cv`.
    weights : sequence of float, optional
        One for each member. By default they are selected on the out-of-fold predictions.
    cv : int, float, splitter or sequence of (train, validation) indices, default=5
        The folds of all members.
    random_state : int or None, default=0
        The seed of the folds.
    family : {"gaussian", "poisson", "negative_binomial", "gamma", "tweedie"}, default="gaussian"
        The distribution whose deviance selects the weights. With the log link, or with an offset,
        every member must have the same link.
    power : float, default=1.5
        The Tweedie variance power, between 1 and 2.
    theta : float, optional
        The negative binomial's θ, which that family requires here.
    exposure_weights : bool, default=False
        Whether a gamma or Tweedie target is a sum over its exposure, as a policy's claims are.
    non_negative : bool, default=False
        Whether to raise negative predictions and bounds to 0. The log link gives none.

    Attributes
    ----------
    members_ : dict of str to estimator
        The fitted members of positive weight.
    weights_ : dict of str to float
        Their weights, which sum to 1.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> members = [("line", fw.LinearRegressor()), ("curve", fw.LinearRegressor(degree=2))]
    >>> fw.EnsembleRegressor(members).fit(X, X[:, 0] ** 2).weights_
    {'curve': 1.0}
    """

    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        if self.estimates_shape:
            raise FoldwiseError(
                "An ensemble does not estimate theta or power. Pass a number, such as a fitted "
                "member's theta_ or power_."
            )
        is_mixable = data.family.is_least_squares and data.features.offset is None
        for name, member in self._list_members():
            link = member.create_initial_family().link
            if not is_mixable and type(link) is not type(data.family.link):
                raise FoldwiseError(
                    f"The member {quote_text(name)} has family={member.family!r}, whose link "
                    f"differs from that of the ensemble's family={self.family!r}. Give both the "
                    "same family."
                )
        return super()._fit(data)


@dataclass(eq=False, repr=False)
class EnsembleClassifier(_Ensemble, TableClassifier):
    """A calibrated weighted average of classifiers' probabilities.

    Parameters
    ----------
    members : list of (str, estimator)
        Unfitted foldwise classifiers, with distinct names. Clones are fitted on the folds of `cv`.
    weights : sequence of float, optional
        One for each member. By default they and the temperature are selected on the out-of-fold
        predictions.
    temperature : float, default=1.0
        With `weights`, the divisor of the logarithms of the averaged probabilities.
    cv : int, float, splitter or sequence of (train, validation) indices, default=5
        The folds of all members.
    random_state : int or None, default=0
        The seed of the folds.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    members_ : dict of str to estimator
        The fitted members of positive weight.
    weights_ : dict of str to float
        Their weights, which sum to 1.
    temperature_ : float
        The temperature. Above 1, it moves the probabilities toward each other.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> members = [("line", fw.LinearClassifier()), ("curve", fw.LinearClassifier(degree=2))]
    >>> fw.EnsembleClassifier(members).fit(X, abs(X[:, 0]) > 1).predict([[2, 0], [0, 2]])
    array([ True, False])
    """

    _: KW_ONLY
    temperature: float = 1.0

    @property
    def temperature_(self) -> float:
        """The divisor of the logarithms of the averaged probabilities."""
        return 1 / self._blend.sharpness
