import os
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from foldwise.parallel.threads import ThreadPool


def collect_two_threads():
    """Return the threads of two items that can complete only if they run concurrently."""
    barrier = threading.Barrier(2, timeout=30)

    def wait_at_barrier(_):
        barrier.wait()
        return threading.current_thread()

    with ThreadPool(2) as workers:
        return set(workers.map(wait_at_barrier, [0, 1]))


def test_the_next_pool_reuses_the_threads():
    assert collect_two_threads() == collect_two_threads()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_new_threads():
    collect_two_threads()
    if not (child := os.fork()):
        try:
            os._exit(len(collect_two_threads()))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_blas_has_one_thread_until_the_last_pool_closes():
    def get_blas_thread_counts():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    with ThreadPool(1):
        pass  # which loads SciPy's BLAS
    with threadpool_limits(2, "blas"):
        with ThreadPool(2):
            with pytest.raises(ZeroDivisionError), ThreadPool(2) as workers:
                workers.map(lambda item: 1 / item, [1, 0, 2])
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {2}
