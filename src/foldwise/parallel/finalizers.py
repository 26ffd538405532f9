"""Finalizers that a forked child does not run."""

import os
import weakref
from collections.abc import Callable
from typing import Any


def register_finalizer(
    owner: object, function: Callable[..., object], *arguments: Any, **options: Any
) -> None:
    """Like `weakref.finalize`, for a resource that a forked child shares with this process."""
    process_id = os.getpid()

    def finalize_resource() -> None:
        if os.getpid() == process_id:
            function(*arguments, **options)

    weakref.finalize(owner, finalize_resource)
