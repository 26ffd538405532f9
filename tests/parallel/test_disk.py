import gc

import numpy as np

from foldwise.parallel.disk import DiskExecutor


def test_a_spilled_array_is_not_written_again(tmp_path):
    def transform_partition(partition):
        matrix, vector = partition
        return matrix, matrix[:, 2:5], matrix[5:9], matrix[:0], vector + 1

    random = np.random.default_rng(0)
    items = [(random.random((9, 999)).T, np.arange(size)) for size in (700, 0)]
    first = DiskExecutor(tmp_path, 2, 10**6).create_partitions(items).persist()
    second = first.map(transform_partition).persist()
    assert second.spilled_bytes < items[0][0].nbytes < first.spilled_bytes
    del first
    gc.collect()
    for actual, item in zip(second.iter_results(tuple), items, strict=True):
        np.testing.assert_equal(actual, transform_partition(item))
