"""Define Triton functions from generated source. Triton compiles them and caches them on disk."""

import hashlib
import linecache
from collections.abc import Sequence
from functools import cache
from typing import Any

import triton
import triton.language as tl


@triton.jit
def maximum(a, b):  # type: ignore[no-untyped-def]
    """Propagates a NaN in `a`, so that divergence is detected."""
    return tl.where(a < b, b, a)


@triton.jit
def minimum(a, b):  # type: ignore[no-untyped-def]
    return tl.where(a > b, b, a)


@triton.jit
def expm1(x):  # type: ignore[no-untyped-def]
    """Kahan's form: near 0, the rounding errors of u − 1 and log u cancel."""
    u = tl.exp(x)
    return tl.where(u == 1, x, tl.where(tl.abs(x) < 1, (u - 1) * x / tl.log(u), u - 1))


_SCOPE: dict[str, Any] = {
    "__name__": __name__,
    "tl": tl,
    "maximum": maximum,
    "minimum": minimum,
    "expm1": expm1,
}


def define_function(parameters: str, lines: Sequence[str]) -> str:
    """Define a Triton function that later ones may call, and return its name."""
    return _define_function(parameters, "\n    ".join(lines))


def get_function(name: str) -> Any:
    return _SCOPE[name]


@cache
def _define_function(parameters: str, body: str) -> str:
    name = "function_" + hashlib.sha256(f"{parameters}\n{body}".encode()).hexdigest()[:20]
    source, origin = f"def {name}({parameters}):\n    {body}\n", f"<foldwise {name}>"
    # Triton reads a function's source back through `inspect`.
    linecache.cache[origin] = (len(source), None, source.splitlines(keepends=True), origin)
    definitions: dict[str, Any] = {}
    exec(compile(source, origin, "exec"), _SCOPE, definitions)
    _SCOPE[name] = triton.jit(definitions[name], do_not_specialize=parameters.split(", "))
    return name
