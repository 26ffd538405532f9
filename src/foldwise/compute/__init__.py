"""A compiler for step functions written in NumPy. It is independent of any model.

`tracing` converts a step to a tape of fused loops and matrix products. A back end compiles the
tape and replays it without the Python interpreter.
"""

from foldwise.compute.backend import Backend
from foldwise.compute.devices import find_backend, open_backend
from foldwise.compute.tracing.views import Array

__all__ = ["Array", "Backend", "find_backend", "open_backend"]
