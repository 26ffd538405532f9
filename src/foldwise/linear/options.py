"""Internal parameters that select how a problem is solved. None of them changes the optimum."""

from dataclasses import dataclass
from typing import Literal

type OperatorName = Literal["dense", "sparse", "compiled"]
type SolverName = Literal[
    "ridge",
    "gram_coordinate_descent",
    "newton_cholesky",
    "subsampled_hessian",
    "block_diagonal_hessian",
    "diagonal_hessian",
    "kernel",
    "working_set",
    "sparse_coordinate_descent",
    "block_coordinate_descent",
    "proximal_gradient",
    "leave_one_out",
    "firth",
]


@dataclass(frozen=True)
class SolverOptions:
    """None selects by shape. `solvers/selection.py` lists what each solver supports."""

    solver: SolverName | None = None
    operator: OperatorName | None = None
    dense_basis: bool | None = None  # whether an unpenalized fit stores its whitened rows
    max_iterations: int = 50_000  # per α
    max_cg_iterations: int = 400  # per α, in the kernel solver
    max_working_set_size: int = 2000  # terms
    hessian_block_size: int = 128  # terms per block of the block-diagonal Hessian
    max_cluster_cells: int = 1 << 24  # numbers in the clusters' gradients of one pass
    chunk_cells: int = 1 << 17  # numbers per chunk of rows, so that a chunk stays in the cache
    sparse_compile_threshold: int = 1 << 15  # scores per pass, from which its loss is compiled
