import pytest

from foldwise.data.readers.read import read_table


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes text or bytes to a file, and reads it as a table."""

    def read_content(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read_content


@pytest.fixture
def read_column(read_content):
    """Return a function that reads `cells` as the first column of a delimited file."""

    def read_column(cells, name="x", delimiter=",", **options):
        lines = [f'"{cell}"{delimiter}{"ab"[row % 2]}' for row, cell in enumerate(cells)]
        return read_content("\n".join([f"{name}{delimiter}other", *lines]), **options).columns[0]

    return read_column
