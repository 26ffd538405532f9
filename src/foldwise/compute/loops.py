"""Numba loops for code that cannot be traced: data-dependent branches and sparse iteration."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

from numba import types
from numba.core.registry import CPUDispatcher

from foldwise.compute.compilers import SubroutineCompiler
from foldwise.compute.kernel_cache import create_cache
from foldwise.parallel.imports import import_compiler

_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "fastmath": {"contract", "reassoc"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def compile_loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` lazily, with a disk cache, no GIL and no bounds checks."""
    import_compiler()  # the first call may be in a worker thread
    loop: Any = _Loop(function, targetoptions=_OPTIONS)
    loop._cache = create_cache(function)
    return cast(Function, loop)


class _Loop(CPUDispatcher):
    """Serves the calls from Python. A call from compiled code goes to `_subroutine`."""

    @cached_property
    def _subroutine(self) -> "_Subroutine":
        options = _OPTIONS | {"no_cpython_wrapper": True}
        return _Subroutine(self.py_func, targetoptions=options, pipeline_class=SubroutineCompiler)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._subroutine)


class _Subroutine(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would compile another version for each constant that a caller passes."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)
