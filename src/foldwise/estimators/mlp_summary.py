"""The table of a fitted network's layers."""

from dataclasses import dataclass, fields, is_dataclass
from numbers import Real
from typing import Any, Self

from foldwise.formatting import format_count
from foldwise.nn.ensemble import Ensemble
from foldwise.table_formats import Document, PrintableTable, format_table


@dataclass(frozen=True, repr=False)
class NetworkSummary(PrintableTable):
    """The layers of a fitted network, from input to output.

    Attributes
    ----------
    layers : tuple of str
        Each layer's class, with its scalar settings that are not defaults.
    widths : tuple of int
        The number of inputs, and then each layer's number of outputs.
    parameter_counts : tuple of int
        Each layer's number of trainable parameters, in one network.
    network_count : int
        The number of networks whose predictions are averaged.
    epochs : int
        The number of epochs for which they were trained.
    """

    layers: tuple[str, ...]
    widths: tuple[int, ...]
    parameter_counts: tuple[int, ...]
    network_count: int
    epochs: int

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble, epochs: int) -> Self:
        network = ensemble.network
        counts = (sum(a.size for a in arrays) for arrays in network.unpack(ensemble.weights[0]))
        layers = tuple(map(_describe_layer, network.layers))
        return cls(layers, tuple(network.widths), tuple(counts), len(ensemble.weights), epochs)

    def _build_csv_columns(self) -> dict[str, Any]:
        return {
            "layer": self.layers,
            "inputs": self.widths[:-1],
            "outputs": self.widths[1:],
            "parameters": self.parameter_counts,
        }

    def _build_document(self) -> Document:
        size = format_count(sum(self.parameter_counts), "parameter")
        notes = [f"{size}, trained for {format_count(self.epochs, 'epoch')}."]
        if self.network_count > 1:
            notes.append(f"Predictions are the average of {self.network_count} such networks.")
        return Document("Layers of a network", [format_table(self._build_csv_columns(), 1)], notes)


def _describe_layer(layer: Any) -> str:
    defaults = {field.name: field.default for field in fields(layer)} if is_dataclass(layer) else {}
    settings = [
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, default in defaults.items()
        if isinstance(value := getattr(layer, name), Real | str) and value != default
    ]
    return f"{type(layer).__name__}({', '.join(settings)})"
