"""The demo's table: Wolberg, Street and Mangasarian's breast tumours, from scikit-learn."""

import csv
import io
from pathlib import Path

from sklearn.datasets import load_breast_cancer

from foldwise.store.atomic import write_atomically

TARGET = "diagnosis"
NEW_ROW_COUNT = 6


def write_tables(directory: Path) -> tuple[Path, Path]:
    """A file of diagnosed tumours, and one of a few others. Files already there are kept."""
    data = load_breast_cancer()
    rows = zip(data.data.tolist(), data.target_names[data.target], strict=True)
    header, labelled = [*data.feature_names, TARGET], [[*cells, label] for cells, label in rows]
    tables = {
        directory / "tumours.csv": [header, *labelled[:-NEW_ROW_COUNT]],
        directory / "new_tumours.csv": [row[:-1] for row in [header, *labelled[-NEW_ROW_COUNT:]]],
    }
    directory.mkdir(exist_ok=True)
    for path, table in tables.items():
        if not path.exists():
            text = io.StringIO()
            csv.writer(text).writerows(table)
            write_atomically(path, text.getvalue().encode())
    training_path, new_path = tables
    return training_path, new_path
