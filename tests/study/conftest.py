import pytest


@pytest.fixture
def read_files():
    return lambda directory: {path.name: path.read_bytes() for path in directory.iterdir()}
