"""The result of `foldwise threshold`."""

from dataclasses import dataclass

from foldwise.formatting import format_count, quote_text
from foldwise.inspection.thresholds import OperatingPoint
from foldwise.report.wording import format_number
from foldwise.table_formats import Document, HtmlResult, TextTable


@dataclass(frozen=True)
class ThresholdTable(HtmlResult):
    """Thresholds of a two-class model, with their results on its out-of-fold predictions.

    Attributes
    ----------
    positive : str
        The class that is predicted above a threshold.
    rows : int
        The number of out-of-fold predictions.
    cost_ratio : float
        The cost of a false negative in each point's `cost`.
    current : OperatingPoint
        The threshold that the study's model has now.
    points : list[OperatingPoint]
        Several thresholds in descending order, with `current` among them.
    """

    positive: str
    rows: int
    cost_ratio: float
    current: OperatingPoint
    points: list[OperatingPoint]

    def __repr__(self) -> str:
        heading, ((cells, _),), notes = self._build_document()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [("  " + "   ".join(map(str.rjust, row, widths))).rstrip() for row in cells]
        return "\n".join([heading, *lines, *notes])

    def _build_document(self) -> Document:
        cells = [["threshold", "flagged", "recall", "precision", "lift", "cost", ""]]
        cells += [[*_format_point(point), ""] for point in self.points]
        cells[1 + self.points.index(self.current)][-1] = "current"
        heading = (
            f"Predicting {quote_text(self.positive)} above each probability, on "
            f"{format_count(self.rows, 'out-of-fold prediction')}:"
        )
        note = (
            f"The cost is per row: 1 for a false positive, and {self.cost_ratio:g} for a false "
            "negative."
        )
        return Document(heading, [TextTable(cells, 0)], [note])


def _format_point(point: OperatingPoint) -> list[str]:
    return [
        format_number(point.threshold, 3),
        f"{point.flagged:.1%}",
        f"{point.recall:.1%}",
        "–" if point.precision is None else f"{point.precision:.1%}",
        "–" if point.lift is None else f"{point.lift:.2f}",
        format_number(point.cost, 3),
    ]
