"""Many scores per row, computed one chunk of rows at a time to bound the memory."""

from collections.abc import Callable

from foldwise.data.column import Array
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.problem import Problem

_MIN_CHUNK_ROWS, _WIDE_CHUNK_ROWS = 64, 256  # a product with many terms needs a longer chunk
_COST_PER_SCORE = 50  # in multiply-adds
_PARALLEL_THRESHOLD = 256  # multiply-adds, as a multiple of `chunk_cells`


def list_chunks(problem: Problem, row_count: int, width: int, term_count: int = 0) -> list[slice]:
    """Return slices of so few rows that `width` numbers per row fit in the cache."""
    cached_rows = problem.options.chunk_cells // max(1, width)
    size = max(_MIN_CHUNK_ROWS, min(term_count, _WIDE_CHUNK_ROWS), cached_rows)
    return [slice(start, start + size) for start in range(0, row_count, size)]


def compute_chunk_scores(
    operator: DesignOperator, rows: Array, chunk: slice, coefficients: Array
) -> Array:
    """Return the (scores, chunk rows) scores of rows[chunk], computed on the CPU."""
    problem = operator.problem
    if operator.is_sparse:
        return operator.compute_scores(rows[chunk], coefficients)
    features = problem.features.take(chunk if len(rows) == problem.row_count else rows[chunk])
    scores = coefficients[:, 1:] @ problem.design.to_dense(features)
    scores += coefficients[:, :1]
    return scores


def map_chunk_scores[Result](
    function: Callable[[slice, Array], Result],
    operator: DesignOperator,
    rows: Array,
    coefficients: Array,
) -> list[Result]:
    """Return function(chunk, scores) for each chunk of the ascending `rows`."""

    def map_chunk(chunk: slice) -> Result:
        return function(chunk, compute_chunk_scores(operator, rows, chunk, coefficients))

    problem, (score_count, size) = operator.problem, coefficients.shape
    chunks = list_chunks(problem, len(rows), score_count, size)
    cost = len(rows) * score_count * (_COST_PER_SCORE + size)
    if cost > _PARALLEL_THRESHOLD * problem.options.chunk_cells:
        return operator.backend.thread_pool.map(map_chunk, chunks)
    return list(map(map_chunk, chunks))
