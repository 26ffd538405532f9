"""The imports that a cluster worker must complete before it runs tasks on several threads."""

from foldwise.compute.devices import find_backend
from foldwise.parallel.imports import import_compiler, import_reader, import_scipy


def import_task_modules() -> None:
    """Import everything that a task on a partition can need."""
    import_reader()
    import_compiler()
    import_scipy()
    find_backend("cpu")
