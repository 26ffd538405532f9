"""The presets that an estimator's `recipe` selects: input scaling, layers and training config."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from foldwise.data.features import Features
from foldwise.errors import FoldwiseError
from foldwise.nn.activations import GELU, Activation, ReLU
from foldwise.nn.config import TrainingConfig
from foldwise.nn.inputs import InputScaling
from foldwise.nn.layers import Dense, Dropout, Embedding, Layer, PeriodicEmbedding, Scale
from foldwise.nn.optimizers import Adam, AveragedAdamW, Optimizer
from foldwise.nn.piecewise_linear import PiecewiseLinearEmbedding, compute_quantile_knots
from foldwise.nn.schedules import Schedule, constant, linear


@dataclass(frozen=True)
class PlainPreset:
    """One network of dense layers, at a constant learning rate. Fields are estimator parameters."""

    NETWORK_COUNT: ClassVar[int] = 1  # of a fit without folds
    OUTPUT_GAIN: ClassVar[float] = 0.5**0.5  # cancels He's factor √2, as no ReLU follows
    CALIBRATES_TOTAL: ClassVar[bool] = False  # with the log link, after training
    STARTS_AT_PRIOR: ClassVar[bool] = False  # the output bias, at the class frequencies

    hidden: Sequence[int] | None = None
    activation: Activation | Sequence[Activation] = ReLU()
    layers: Sequence[Layer] | None = None  # replaces hidden, activation and dropout
    dropout: float | None = None
    init: str = "he"
    standardize: bool = True
    optimizer: Optimizer = Adam()
    learning_rate: float | Callable[[int], float] | None = None
    schedule: Schedule = constant
    weight_decay: float | None = None
    gradient: str = "mean"
    shuffle: bool = True
    batch_size: int | None = None
    epochs: int | None = None
    patience: int | None = None
    stop_at: int | None = None

    def fit_scaling(self, features: Features) -> InputScaling:
        fit = InputScaling.fit_standard if self.standardize else InputScaling.create_identity
        return fit(features)

    def build_layers(
        self,
        scaling: InputScaling,
        row_count: int,
        output_count: int,
        features: Features | None = None,
    ) -> list[Layer]:
        """Custom `layers` get an output layer appended, unless they include one.

        A piecewise-linear embedding requires `features`, whose quantiles are its knots.
        """
        output = Dense(output_count, self.init, self.OUTPUT_GAIN if self.init == "he" else 1.0)
        if self.layers is None:
            input_layers = self._build_input_layers(scaling, row_count, features)
            return [*input_layers, *self._build_hidden_layers(row_count, output_count), output]
        is_unsized = [isinstance(layer, Dense) and not layer.outputs for layer in self.layers]
        layers = [
            replace(layer, outputs=output_count) if isinstance(layer, Dense) and unsized else layer
            for layer, unsized in zip(self.layers, is_unsized, strict=True)
        ]
        last = layers[-1] if layers else None
        has_output = any(is_unsized) or (isinstance(last, Dense) and last.outputs == output_count)
        return layers if has_output else [*layers, output]

    def build_config(self, row_count: int, nonzero_fraction: float = 1.0) -> TrainingConfig:
        return self._apply_defaults(learning_rate=1e-3, batch_size=32, epochs=100, adamw_decay=0.01)

    def select_hidden_defaults(
        self, row_count: int, output_count: int
    ) -> tuple[tuple[int, ...], float]:
        """Return the defaults of `hidden` and `dropout`."""
        return (100,), 0.0

    def _build_input_layers(
        self, scaling: InputScaling, row_count: int, features: Features | None
    ) -> list[Layer]:
        return []

    def _build_hidden_layers(self, row_count: int, output_count: int) -> list[Layer]:
        default_widths, default_dropout = self.select_hidden_defaults(row_count, output_count)
        widths = default_widths if self.hidden is None else self.hidden
        probability = default_dropout if self.dropout is None else self.dropout
        activations = self.activation
        if isinstance(activations, Activation):
            activations = [activations] * len(widths)
        if len(activations) != len(widths):
            raise FoldwiseError(
                f"hidden has length {len(widths)}, but activation has length "
                f"{len(activations)}. Pass a single activation, or one per hidden layer."
            )
        dropout = [Dropout(probability)] if probability else []
        return [
            layer
            for width, activation in zip(widths, activations, strict=True)
            for layer in (Dense(width, self.init), activation, *dropout)
        ]

    def _apply_defaults(
        self, learning_rate: float, batch_size: int, epochs: int, adamw_decay: float
    ) -> TrainingConfig:
        """Return the config in which these values replace the fields that are None."""
        decay = self.weight_decay
        return TrainingConfig(
            self.optimizer,
            self.learning_rate or learning_rate,
            self.batch_size or batch_size,
            self.epochs or epochs,
            self.schedule,
            adamw_decay * self.optimizer.decoupled if decay is None else decay,
            sums_gradient=self.gradient == "sum",
            shuffle=self.shuffle,
            patience=self.patience,
            stop_at=self.stop_at,
        )


@dataclass(frozen=True)
class TunedPreset(PlainPreset):
    """Defaults for tabular data, after RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024)."""

    NETWORK_COUNT = 5
    OUTPUT_GAIN = 0.2
    CALIBRATES_TOTAL = True
    STARTS_AT_PRIOR = True
    MAX_EMBEDDED_INPUTS = 128  # above it, a numeric embedding costs more than all other layers
    MAX_KNOT_ROWS = 20_000
    MANY_OUTPUTS = 8  # from which a table is taken to have much signal and little noise

    activation: Activation | Sequence[Activation] = GELU()
    embedding: str = "piecewise_linear"
    optimizer: Optimizer = AveragedAdamW(beta2=0.95)
    schedule: Schedule = linear

    def fit_scaling(self, features: Features) -> InputScaling:
        fit = InputScaling.fit_robust if self.standardize else InputScaling.create_identity
        scaling = fit(features)
        return scaling.arrange_for_embeddings(features) if self.layers is None else scaling

    def build_config(self, row_count: int, nonzero_fraction: float = 1.0) -> TrainingConfig:
        """Small tables get small batches, and large ones fewer epochs and less weight decay.

        If few counts or amounts are nonzero, those few dominate each batch's gradient. Larger
        batches and a lower learning rate reduce that noise.
        """
        noise_factor = max(1, round(0.25 / max(nonzero_fraction, 1 / 16)))  # from 1 to 4
        config = self._apply_defaults(
            learning_rate=0.025 * _compute_lr_scale(row_count) / noise_factor,
            batch_size=min(256 * noise_factor, max(16, row_count // 32 // 16 * 16)),
            epochs=_select_epoch_count(row_count),
            adamw_decay=min(0.1, max(0.01, 700 / row_count)),
        )
        patience = self.patience or max(3, config.epochs // 5)
        return replace(config, balances_batches=True, patience=patience)

    def select_hidden_defaults(
        self, row_count: int, output_count: int
    ) -> tuple[tuple[int, ...], float]:
        """Many rows or many outputs support a larger network with less dropout."""
        widths: tuple[int, ...]
        if output_count >= self.MANY_OUTPUTS:
            widths, dropout = (128, 128, 128), 0.07
        elif row_count > 8000:
            widths, dropout = (96, 96) if row_count <= 50_000 else (128, 128), 0.05
        else:
            widths, dropout = (64, 64), 0.1
        depth = len(widths) if isinstance(self.activation, Activation) else len(self.activation)
        return widths[:1] * depth, dropout

    def _build_input_layers(
        self, scaling: InputScaling, row_count: int, features: Features | None
    ) -> list[Layer]:
        """The numeric embedding is first, as the first layer needs no backward pass."""
        layers: list[Layer] = []
        if self.embedding != "none" and 0 < scaling.continuous_count <= self.MAX_EMBEDDED_INPUTS:
            layers.append(self._build_numeric_embedding(scaling, row_count, features))
        if columns := scaling.embedded_columns:
            frequencies = tuple(tuple(scaling.frequencies[i]) for i in columns)
            layers.append(Embedding(frequencies, rate=0.25))  # or rare levels overfit first
        return [*layers, Scale(rate=6.0)]

    def _build_numeric_embedding(
        self, scaling: InputScaling, row_count: int, features: Features | None
    ) -> Layer:
        count = scaling.continuous_count
        if self.embedding == "periodic":
            highest = max(2.0, 60 * _compute_lr_scale(row_count) ** 2)
            return PeriodicEmbedding(count, highest=highest, rate=10.0)
        assert features is not None
        if features.row_count > self.MAX_KNOT_ROWS:
            random = np.random.default_rng(0)
            features = features.take(random.integers(features.row_count, size=self.MAX_KNOT_ROWS))
        columns = scaling.transform(features, np.float64).T[:count]
        bin_count, size = (32, 4) if row_count > max(8000, 500 * count) else (16, 2)
        knots = tuple(compute_quantile_knots(column, bin_count) for column in columns)
        return PiecewiseLinearEmbedding(knots, size)


def _select_epoch_count(row_count: int) -> int:
    """From a million rows on, only as many epochs as read ten million rows."""
    if row_count <= 500_000:
        return 40 if row_count <= 50_000 else 20
    return min(10, -(-10_000_000 // row_count))


def _compute_lr_scale(row_count: int) -> float:
    """On few rows, a high learning rate and high frequencies overfit within one epoch."""
    return min(1.0, max(0.1, row_count / 3000))


PRESETS: dict[str, type[PlainPreset]] = {"tuned": TunedPreset, "plain": PlainPreset}
EMBEDDINGS = ("piecewise_linear", "periodic", "none")
