"""The training loop over candidates, with callbacks, early stopping and pruning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from time import monotonic

import numpy as np

from foldwise.compute import Array, Backend
from foldwise.data.dataset import Progress, scale_progress
from foldwise.errors import FitError
from foldwise.nn.config import TrainingConfig
from foldwise.nn.streaming import StreamedData, StreamingTrainer
from foldwise.nn.train_step import TrainStep
from foldwise.nn.trainer import BatchedTrainer, TrainingState
from foldwise.nn.training_data import TrainingData

# Adam's steps are bounded, so diverged weights can stay finite. A weight above this multiple of
# max(1, |scaled target|) counts as divergence.
_DIVERGENCE_THRESHOLD = 1e4
_ROUND_ENDS = (1 / 15, 3 / 15, 7 / 15, 1.0)  # fractions of the epochs; each round doubles in length
_EVALUATION_COST = 0.15  # of all validation rows, relative to an epoch of training
_PRUNING_RATIO = 1.05  # of a candidate's extrapolated loss to the best loss


@dataclass(frozen=True)
class Curve:
    """The loss after each epoch, which is a fitted estimator's `curve_`.

    The loss is the mean negative log likelihood, without dropout. In regression it is half the
    deviance, which for the Gaussian family is the squared error, in the target's unit.

    Attributes
    ----------
    epochs : ndarray of shape (n_epochs,)
        Epoch numbers, counted from 1.
    training : ndarray of shape (n_epochs,)
        The loss on a sample of max(512, n_rows / 32) training rows per network.
    validation : ndarray of shape (n_epochs,) or (0,)
        The loss on the validation rows. Empty if there are none.

    Examples
    --------
    >>> import foldwise as fw
    >>> model = fw.MLPRegressor("plain", epochs=3).fit([[0], [1], [2]], [0, 1, 4])
    >>> model.curve_.epochs
    array([1, 2, 3])
    """

    epochs: Array
    training: Array
    validation: Array


@dataclass(frozen=True)
class Epoch:
    """The argument of a callback after each epoch. A callback that returns True stops training.

    Attributes
    ----------
    number : int
        The epoch number, counted from 1.
    training : float
        The training loss, as in `Curve`.
    validation : float
        The validation loss, or NaN if there are no validation rows.
    weights : ndarray of shape (n_networks, n_weights)
        A copy of each network's flat weight vector.

    Examples
    --------
    >>> import foldwise as fw
    >>> model = fw.MLPRegressor("plain", callbacks=[lambda epoch: epoch.number == 2])
    >>> model.fit([[0], [1], [2]], [0, 1, 4]).epochs_
    2
    """

    number: int
    training: float
    validation: float
    weights: Array


Callback = Callable[[Epoch], object]


@dataclass(frozen=True)
class TrainingJob:
    """One candidate, which trains one network per fold of `data`."""

    train_step: TrainStep
    config: TrainingConfig
    data: TrainingData
    start: TrainingState
    callbacks: Sequence[Callback] = ()
    records_curve: bool = True  # if False, losses are evaluated only for stopping and pruning


@dataclass(frozen=True)
class TrainingResult:
    state: TrainingState  # at the selected epoch
    curve: Curve
    validation_scores: Sequence[Array]  # each fold's (outputs, rows) at that epoch, or empty


@dataclass(eq=False)
class _Candidate:
    job: TrainingJob
    losses: list[Array] = field(default_factory=list)  # (training, validation) per evaluation
    best_epoch: int = 0
    best_loss: float = np.inf  # on the validation rows
    best_loss_history: list[float] = field(default_factory=list)  # per pruning round
    result: TrainingResult | FitError | None = None


def train_jobs(
    backend: Backend, jobs: Sequence[TrainingJob], progress: Progress, deadline: float | None = None
) -> list[TrainingResult | FitError]:
    """Train all jobs in rounds that end at `_ROUND_ENDS`, and prune after each round.

    Early stopping selects one epoch for all folds of a job, by the pooled validation loss. An epoch
    per fold would bias that loss downwards. Training ends by `deadline`, within an epoch if need
    be.
    """
    candidates, batches = [_Candidate(job) for job in jobs], list[list[_Candidate]]()
    for candidate in candidates:
        if batch := next((b for b in batches if _can_batch(b[0].job, candidate.job)), None):
            batch.append(candidate)
        else:
            batches.append([candidate])
    inputs = {id(job.data.inputs): job.data.inputs for job in jobs}
    uploaded = {key: backend.upload_array(array) for key, array in inputs.items()}
    groups = [
        _CandidateGroup(backend, b, uploaded[id(b[0].job.data.inputs)], deadline) for b in batches
    ]
    for round_number, (start, end) in enumerate(pairwise((0, *_ROUND_ENDS)), 1):
        for index, group in enumerate(groups):
            last_epoch = round(end * group.max_epochs)
            evaluated_epoch = last_epoch if candidates[1:] else group.max_epochs
            share, first_epoch = (end - start) / len(groups), group.completed_epochs
            while group.active and group.completed_epochs < last_epoch:
                epoch_share = share / (last_epoch - first_epoch)
                offset = (
                    start + index * share + (group.completed_epochs - first_epoch) * epoch_share
                )
                group.train_epoch(
                    scale_progress(progress, offset, offset + epoch_share),
                    must_evaluate=group.completed_epochs + 1 == evaluated_epoch,
                )
        pruned = _select_pruned(candidates, remaining_rounds=len(_ROUND_ENDS) - round_number)
        for group in groups:
            group.finish_candidates([c in pruned or group.has_diverged(c) for c in group.active])
    progress(1.0)
    return [candidate.result for candidate in candidates if candidate.result]


def _can_batch(a: TrainingJob, b: TrainingJob) -> bool:
    shares_inputs = a.train_step is b.train_step and a.data is b.data and a.start is b.start
    return shares_inputs and a.config.batching_key == b.config.batching_key


def _select_pruned(candidates: Sequence[_Candidate], remaining_rounds: int) -> list[_Candidate]:
    """Return those whose loss − remaining_rounds·(last improvement) is clearly above the best.

    That extrapolation is optimistic: the epochs double each round, and gains per doubling shrink.
    """
    best_loss, pruned = min(candidate.best_loss for candidate in candidates), []
    for candidate in candidates:
        history = candidate.best_loss_history
        history.append(candidate.best_loss)
        if len(history) > 1 and history[-2] < np.inf:
            improvement = history[-2] - history[-1]
            if candidate.best_loss - improvement * remaining_rounds > _PRUNING_RATIO * best_loss:
                pruned.append(candidate)
    return pruned


class _EpochTimer:
    """Expires when another segment of steps, and the evaluation after it, would end too late."""

    def __init__(self, deadline: float | None, progress: Progress) -> None:
        self._deadline, self._progress, self.has_expired = deadline, progress, False
        self._epoch_start = self._segment_start = monotonic()

    def report_progress(self, fraction: float) -> bool:
        """Report the completed `fraction` of the epoch, and return `has_expired`."""
        self._progress(fraction)
        if self._deadline is not None:
            now = monotonic()
            evaluation_time = _EVALUATION_COST * (now - self._epoch_start) / fraction
            evaluation_count = 2 if fraction == 1 else 1  # this epoch's, and then the next one's
            required_time = now - self._segment_start + evaluation_count * evaluation_time
            self.has_expired, self._segment_start = now + required_time > self._deadline, now
        return self.has_expired


class _CandidateGroup:
    """The candidates of one trainer. `active[i]` corresponds to the trainer's config i."""

    def __init__(
        self, backend: Backend, candidates: list[_Candidate], inputs: Array, deadline: float | None
    ) -> None:
        job, configs = candidates[0].job, [candidate.job.config for candidate in candidates]
        self._backend, self.active, self._config = backend, candidates, job.config
        trainer_type = StreamingTrainer if isinstance(job.data, StreamedData) else BatchedTrainer
        self._trainer = trainer_type(backend, job.train_step, configs, job.data, job.start, inputs)
        self._evaluated_epochs = list[int]()
        self._has_validation = bool(job.data.valid_rows)
        self._stops_early = self._has_validation and job.config.uses_early_stopping
        # Snapshots on the back end, at each candidate's selected epoch.
        self._weights, self._scores = dict[_Candidate, Array](), dict[_Candidate, Array]()
        dtype = job.data.inputs.dtype
        if self._stops_early:
            self._weights = {
                c: backend.allocate_zeros(job.start.weights.shape, dtype) for c in candidates
            }
        if self._has_validation:
            shape = len(job.start.weights), *self._trainer.evaluator.validation_scores.shape[1:]
            self._scores = {c: backend.allocate_zeros(shape, dtype) for c in candidates}
        scaler, self._max_weight = job.start.target_scaler, _DIVERGENCE_THRESHOLD
        if not scaler.has_log_link:
            self._max_weight *= abs(scaler.transform(job.data.target)).max(initial=1)
        self.completed_epochs, self.max_epochs = 0, job.config.stop_at or job.config.epochs
        self._deadline = deadline

    def train_epoch(self, progress: Progress, *, must_evaluate: bool) -> None:
        timer = _EpochTimer(self._deadline, progress)
        self._trainer.report_progress = timer.report_progress
        self._trainer.train_epoch()
        if not timer.has_expired:
            timer.report_progress(1.0)
        self.completed_epochs += 1
        must_evaluate |= timer.has_expired or self._stops_early
        if not (must_evaluate or self.active[0].job.records_curve):
            return
        self._evaluated_epochs.append(self._trainer.epoch)
        is_finished = []
        for index, losses in enumerate(self._trainer.evaluator.compute_losses().T):
            self._record_losses(index, losses)
            is_stopped = self._run_callbacks(index, losses) or not np.isfinite(losses[0])
            is_finished.append(
                is_stopped or timer.has_expired or self._should_stop(self.active[index])
            )
        self.finish_candidates(is_finished)

    def has_diverged(self, candidate: _Candidate) -> bool:
        replicas = self._trainer.get_replica_slice(self.active.index(candidate))
        max_weight = float(abs(self._trainer.weights[replicas]).max())
        training_loss = candidate.losses[-1][0] if candidate.losses else 0
        return not (max_weight < self._max_weight and training_loss < np.inf)

    def finish_candidates(self, is_finished: Sequence[bool]) -> None:
        """Set the result of each `active` candidate that is flagged, and drop its replicas."""
        if not any(is_finished):
            return
        for index in np.flatnonzero(is_finished).tolist():
            self.active[index].result = self._build_result(index)
        remaining = [index for index, finished in enumerate(is_finished) if not finished]
        self.active = [self.active[index] for index in remaining]
        if remaining:
            self._trainer.retain_configs(remaining)

    def _record_losses(self, index: int, losses: Array) -> None:
        candidate, replicas = self.active[index], self._trainer.get_replica_slice(index)
        candidate.losses.append(losses)
        has_improved = losses[1] < candidate.best_loss
        if has_improved if self._stops_early else self._has_validation:
            self._scores[candidate][...] = self._trainer.evaluator.validation_scores[replicas]
        if has_improved:
            candidate.best_loss, candidate.best_epoch = losses[1], self.completed_epochs
            if self._stops_early:
                self._weights[candidate][...] = self._trainer.weights[replicas]

    def _run_callbacks(self, index: int, losses: Array) -> bool:
        """Call every callback, and return whether any requests a stop."""
        trainer, is_stopped = self._trainer, False
        for callback in self.active[index].job.callbacks:
            weights = self._backend.download_array(
                trainer.weights[trainer.get_replica_slice(index)]
            )
            epoch = Epoch(trainer.epoch, float(losses[0]), float(losses[1]), weights)
            is_stopped |= bool(callback(epoch))
        return is_stopped

    def _should_stop(self, candidate: _Candidate) -> bool:
        stalled_epochs = self.completed_epochs - candidate.best_epoch
        has_stalled = self._stops_early and stalled_epochs == self._config.patience
        return has_stalled or self.completed_epochs == self.max_epochs

    def _build_result(self, index: int) -> TrainingResult | FitError:
        candidate, state = self.active[index], self._trainer.get_state(index)
        if self.has_diverged(candidate):
            return _make_divergence_error(candidate.job.config)
        training, validation = np.transpose(candidate.losses)
        if self._stops_early:
            if not candidate.best_epoch:
                return FitError("The validation loss is not finite. Check X and y for outliers.")
            weights = self._backend.download_array(self._weights.pop(candidate))
            state = TrainingState(
                weights, (), state.target_scaler, state.seed, candidate.best_epoch
            )
        epochs = np.array(self._evaluated_epochs)
        if not self._has_validation:
            return TrainingResult(state, Curve(epochs, training, validation[:0]), ())
        scores = self._trainer.evaluator.unpack_scores(self._scores.pop(candidate))
        return TrainingResult(state, Curve(epochs, training, validation), scores)


def _make_divergence_error(config: TrainingConfig) -> FitError:
    rate = config.learning_rate
    setting = "" if callable(rate) else f" at learning_rate={rate:g}"
    return FitError(
        f"The network diverged{setting}: its weights grew without bound. Lower the learning rate."
    )
