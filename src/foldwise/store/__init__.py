"""Model files: arrays and JSON in one safetensors file, so that loading executes no code."""

from foldwise.store.export import export_onnx, export_sql
from foldwise.store.models import load, save
from foldwise.store.states import read_state, write_state

__all__ = ["export_onnx", "export_sql", "load", "read_state", "save", "write_state"]
