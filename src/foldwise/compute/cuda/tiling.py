"""The size classes of tiles. A kernel is compiled per formula and class, and takes sizes as data.

A stage's axes form three groups: the batch, the rows and the columns. In a reduction, the rows are
the retained axes, and a tile loops over the columns. An element-wise stage has only columns.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from foldwise.compute.cuda.stage import Stage

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Tile:
    height: int
    width: int
    warp_count: int = 4
    depth_bytes: int = 0  # of a product's inner axis, per iteration
    pipeline_depth: int = 1  # iterations whose operands are loaded concurrently
    is_vectorized: bool = False  # if True, the alignment of each view is part of the class


class TileSet(NamedTuple):
    """The classes of each kind of stage."""

    elementwise: Tile
    row_major_reduction: Tile  # the reduced axis is the last
    short_reduction: Tile  # it is not, and the tile spans it
    long_reduction: Tile
    product: Tile
    large_products: tuple[Tile, ...] = ()  # for a product that fills the GPU with them


GRAPH_TILES = TileSet(
    elementwise=Tile(1, 512),
    row_major_reduction=Tile(2, 256),
    short_reduction=Tile(16, 32),
    long_reduction=Tile(8, 128),
    product=Tile(32, 32, warp_count=8, depth_bytes=256, pipeline_depth=4),
    large_products=tuple(
        Tile(height, width, warp_count, depth_bytes=128, pipeline_depth=3, is_vectorized=True)
        for height, width, warp_count in [(16, 128, 4), (64, 64, 4), (128, 128, 8)]
    ),
)
# One class per kind of stage, as a persistent kernel takes seconds to compile.
_SQUARE = Tile(32, 32, warp_count=8, depth_bytes=128)
PERSISTENT_TILES = TileSet(Tile(1, 1024, warp_count=8), _SQUARE, _SQUARE, _SQUARE, _SQUARE)
_MAX_ACCUMULATOR_BYTES = 1 << 16  # a quarter of a multiprocessor's registers


def group_axes(stage: Stage) -> tuple[Axes, Axes, Axes]:
    """Return the batch axes, the row axes and the column axes."""
    if stage.matmul:
        return (0,), (1,), (2,)
    axes = tuple(range(len(stage.loop.shape)))
    if reduced_axes := stage.reduced_axes:
        return (), tuple(axis for axis in axes if axis not in reduced_axes), reduced_axes
    return (), (), axes


def count_blocks(stage: Stage, tile: Tile) -> tuple[int, int, int]:
    """Return the number of blocks along the batch, the rows and the columns."""
    batch, rows, columns = (prod(stage.loop.shape[a] for a in axes) for axes in group_axes(stage))
    return batch, -(-rows // tile.height), -(-columns // tile.width)


def count_tiles(stage: Stage, tile: Tile) -> int:
    return prod(count_blocks(stage, tile)[: 2 if stage.reduced_axes else 3])


def select_tile(stage: Stage, tiles: TileSet, min_tile_count: int = 0) -> Tile:
    """`min_tile_count` is the number of tiles per replica that occupies every multiprocessor."""
    shape = stage.loop.shape
    if stage.matmul:
        return _select_product_tile(stage, tiles, min_tile_count)
    if not stage.reduced_axes:
        return tiles.elementwise
    if stage.reduced_axes[-1] == len(shape) - 1:
        return tiles.row_major_reduction
    is_short = count_blocks(stage, tiles.short_reduction)[2] <= 1
    return tiles.short_reduction if is_short else tiles.long_reduction


def _select_product_tile(stage: Stage, tiles: TileSet, min_tile_count: int) -> Tile:
    """Of the classes that fill the GPU, return the one that moves the fewest elements."""
    assert stage.matmul
    _, row_count, depth = stage.matmul.left.shape
    reduces_rows = any(op.function.endswith("_rows") for op in stage.loop.ops)
    max_area = _MAX_ACCUMULATOR_BYTES // stage.matmul.out.dtype.itemsize
    max_area //= 4 if len(stage.loop.views) > 4 else 1  # each view occupies registers too
    candidates = [
        tile
        for tile in tiles.large_products
        if count_tiles(stage, tile) >= min_tile_count
        and tile.height * tile.width <= max_area
        and (tile.height >= row_count or not reduces_rows)
    ]

    def count_elements(tile: Tile) -> int:
        per_tile = (tile.height + tile.width) * depth + tile.height * tile.width
        return count_tiles(stage, tile) * per_tile

    return min([tiles.product, *candidates], key=count_elements)
