"""A state dict as a safetensors file. docs/model-format.md describes the format."""

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from foldwise import __version__
from foldwise.data.column import Array, State
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.store.atomic import stage_file
from foldwise.store.migrations import FORMAT, migrate

FilePath = str | os.PathLike[str]


def write_state(state: State, path: FilePath, *, content: str = "state") -> None:
    """Write `state` atomically. `content` is the file's type, which `read_state` checks."""
    tensors: dict[str, Array] = {}
    header = {
        "format": FORMAT,
        "written_by": __version__,
        "content": content,
        "state": _pack_tensors(state, "state", tensors),
    }
    header["sha256"] = _compute_digest(header["state"], tensors)
    metadata = {"foldwise": json.dumps(header, allow_nan=False, separators=(",", ":"))}
    try:
        with stage_file(Path(path)) as staging_path:
            safetensors.numpy.save_file(tensors, staging_path, metadata)
    except SafetensorError as error:
        cause = str(error).rpartition(": ")[2]
        raise FoldwiseError(f"Cannot write {quote_text(path, None)}: {cause}.") from None


def read_state(path: FilePath, *, content: str = "state") -> State:
    """Return the state of a file of type `content`, migrated to the current format."""
    name = quote_text(path, None)
    if Path(path).is_dir():
        raise FoldwiseError(f"{name} is a directory. A study's model is its model.safetensors.")
    if not Path(path).is_file():
        raise FoldwiseError(f"There is no file {name}. Check the path.")
    try:
        with safe_open(path, "numpy") as file:
            header = _parse_header(file.metadata() or {}, name, content)
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if header["sha256"] == _compute_digest(header["state"], tensors):
            return migrate(_unpack_tensors(header["state"], tensors), content, header["format"])
    except OSError as error:
        raise FoldwiseError(f"Cannot read {name}: {error.strerror or error}.") from None
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError, RecursionError):
        with Path(path).open("rb") as stream:
            if b'"foldwise"' not in stream.read(64):
                raise _make_foreign_file_error(name) from None
    raise FoldwiseError(f"{name} is truncated or damaged. Copy it again, or fit again.")


def hash_state(state: State) -> str:
    """Return the SHA-256 of the values and arrays of `state`."""
    tensors: dict[str, Array] = {}
    return _compute_digest(_pack_tensors(state, "state", tensors), tensors)


def _parse_header(metadata: dict[str, str], name: str, content: str) -> State:
    if "foldwise" not in metadata:
        raise _make_foreign_file_error(name)
    header = json.loads(metadata["foldwise"])
    if header["format"] > FORMAT:
        raise FoldwiseError(
            f"{name} was written by foldwise {quote_text(header.get('written_by'))} in format "
            f"{header['format']}, and this version reads up to format {FORMAT}. Upgrade foldwise."
        )
    if header["content"] != content:
        raise FoldwiseError(
            f"{name} holds {quote_text(header['content'])}, not {quote_text(content)}. "
            "Check the path."
        )
    return header


def _make_foreign_file_error(name: str) -> FoldwiseError:
    return FoldwiseError(f"{name} was not written by foldwise. Give a file that it saved.")


def _pack_tensors(value: Any, key_path: str, tensors: dict[str, Array]) -> Any:
    """Return JSON values in which each array is a reference to its entry in `tensors`."""
    if isinstance(value, np.ndarray):
        # BLAS rounds differently for the two memory orders, so an array keeps the one it has.
        is_transposed = value.flags.f_contiguous and not value.flags.c_contiguous
        tensors[key_path] = np.asarray(value.T if is_transposed else value, order="C")
        return {"$transposed" if is_transposed else "$tensor": key_path}
    if isinstance(value, dict):
        if not all(isinstance(key, str) and key[:1] != "$" and "/" not in key for key in value):
            raise TypeError(f"The keys of {key_path} must be strings without '/' or a leading '$'.")
        return {
            key: _pack_tensors(item, f"{key_path}/{key}", tensors) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            _pack_tensors(item, f"{key_path}/{index}", tensors) for index, item in enumerate(value)
        ]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    return value


def _unpack_tensors(value: Any, tensors: dict[str, Array]) -> Any:
    match value:
        case {"$tensor": name}:
            return tensors[name]
        case {"$transposed": name}:
            return tensors[name].T
        case {"$float": text}:
            return float(text)
        case dict():
            return {key: _unpack_tensors(item, tensors) for key, item in value.items()}
        case list():
            return [_unpack_tensors(item, tensors) for item in value]
    return value


def _compute_digest(packed: Any, tensors: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(packed, separators=(",", ":")).encode())
    for name in sorted(tensors):
        digest.update(np.ascontiguousarray(tensors[name]).data)
    return digest.hexdigest()
