"""Variants of Numba's compiler that skip redundant work in LLVM, to shorten the first run."""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _KernelLibrary(JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = str(self.codegen.target_data)


class _SubroutineLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # which each caller links in
        pairs = zip(self._final_module.functions, self._shared_module.functions, strict=True)
        for function, shared_function in pairs:
            if not function.is_declaration:
                function.linkage = Linkage.available_externally  # LLVM generates no code for it
                if shared_function.linkage == Linkage.external:
                    shared_function.linkage = Linkage.linkonce_odr


class _LibraryCompiler(Compiler):
    library_class: type[JITCodeLibrary]

    def __init__(self, typing_context: Any, target_context: Any, _: Any, *arguments: Any) -> None:
        library = self.library_class(target_context.codegen(), type(self).__name__)
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *arguments)


class KernelCompiler(_LibraryCompiler):
    """Skips the passes on each function, which help only to prune reference counts.

    A kernel on raw pointers has none. The passes on its whole module still run.
    """

    library_class = _KernelLibrary


class SubroutineCompiler(_LibraryCompiler):
    """Leaves the module passes and the machine code of a function to its compiled callers.

    By default, Numba repeats both at each level of a chain of calls.
    """

    library_class = _SubroutineLibrary
