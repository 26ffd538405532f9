"""Scans in plain NumPy, for a step that cannot be traced."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from foldwise.compute.cpu.backend import CpuBackend
from foldwise.compute.scan import Scan
from foldwise.compute.tracing.views import Array


class EagerBackend(CpuBackend):
    """Runs on the calling thread, as an impure step may not be thread-safe."""

    def _bind_scan(self, scan: Scan, arrays: Sequence[Array]) -> Callable[[], None]:
        return partial(_interpret_scan, scan, arrays)


def _interpret_scan(scan: Scan, arrays: Sequence[Array]) -> None:
    input_count = len(arrays) - scan.output_count
    for replica in range(scan.replica_count):
        replica_arrays = [array[replica % len(array)] for array in arrays]
        for step in range(scan.step_count):
            arguments = [
                array[step, ...] if index in scan.stepped_arguments else array
                for index, array in enumerate(replica_arrays)
            ]
            # As in compiled kernels, overflow is silent, and no result may alias the state.
            with np.errstate(all="ignore"):
                results = [np.array(result) for result in scan.step(*arguments[:input_count])]
            destinations = arguments[: scan.state_count] + arguments[input_count:]
            for destination, result in zip(destinations, results, strict=True):
                destination[...] = result
