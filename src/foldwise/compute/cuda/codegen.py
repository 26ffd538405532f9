"""Generate the Triton statements that compute one tile of a stage, for one replica at one step.

They contain no size, so they serve every table. A stage without a product has one-dimensional
tensors only. Triton then needs no layout conversion, on which its 3.6 release fails in a loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

from foldwise.compute.cuda.frame import VECTOR_BYTES, Frame, format_type
from foldwise.compute.cuda.stage import Region, Stage
from foldwise.compute.cuda.tiling import Tile, count_blocks, group_axes
from foldwise.compute.tracing.tape import FUNCTIONS, Matmul, Op
from foldwise.compute.tracing.views import Shape, View

_FUNCTION_NAMES = {name: f"tl.{name}" for name in FUNCTIONS} | {"absolute": "tl.abs"}
_FUNCTION_NAMES |= {name: name for name in ("maximum", "minimum", "expm1")}  # from `kernels`
_REDUCTIONS = {"add": ("tl.sum", "0"), "maximum": ("tl.max", 'float("-inf")')}  # with identities
_MAX_INT32_OFFSET = 1 << 30


def generate_tile_code(
    stage: Stage, tile: Tile, frame: Frame, is_aligned: Callable[[View], bool]
) -> list[str]:
    """Return the statements for the variable `tile`, and add the arguments to `frame`."""
    return _TileGenerator(stage, tile, frame, is_aligned).generate_statements()


def indent_lines(lines: Sequence[str]) -> list[str]:
    return ["    " + line for line in lines]


@dataclass(frozen=True)
class _Index:
    """A variable over the flattened `axes` of `shape`. The index on axis 3 is `name` + "3"."""

    name: str
    axes: Sequence[int]
    shape: Shape

    @property
    def length(self) -> int:
        return prod(self.shape[axis] for axis in self.axes)

    def list_strides(self, view: View) -> list[tuple[str, int]]:
        """Return (variable, stride) pairs, which sum to the offset in `view`."""
        strides = [view.strides[axis] for axis in self.axes]
        outer_strides = [view.strides[axis] * self.shape[axis] for axis in self.axes[1:]]
        if strides[:-1] == outer_strides:
            return [(self.name, stride) for stride in strides[-1:] if stride]
        return [(f"{self.name}{a}", view.strides[a]) for a in self.axes if view.strides[a]]


class _TileGenerator:
    def __init__(
        self, stage: Stage, tile: Tile, frame: Frame, is_aligned: Callable[[View], bool]
    ) -> None:
        self.stage, self.tile, self.frame, self.is_aligned = stage, tile, frame, is_aligned
        self.batch, self.rows, self.columns = (
            _Index(name, axes, stage.loop.shape)
            for name, axes in zip("brc", group_axes(stage), strict=True)
        )
        self.indices = [index for index in (self.rows, self.columns) if index.axes]
        self.indices = self.indices or [self.columns]
        self.pointers: dict[View, str] = {}

    def generate_statements(self) -> list[str]:
        if self.stage.matmul:
            return self.generate_product(self.stage.matmul) + self.generate_elementwise()
        if self.stage.reduced_axes:
            return self.generate_reduction()
        width = self.tile.width
        lines = self.define_index(self.columns, f"tile * {width} + tl.arange(0, {width})")
        return lines + self.generate_elementwise()

    def define_index(self, index: _Index, value: str, views: Sequence[View] = ()) -> list[str]:
        """Also define the mask and each axis's index. `views` are accessed along `index`."""
        name, multiple = index.name, 1
        for view in views:
            if view.strides[index.axes[-1]] == 1:
                multiple = max(multiple, self.get_vector_size(view))
        length = self.frame.add_integer(index.length, multiple)
        lines, quotient = [f"{name} = {value}", f"{name}_mask = {name} < {length}"], name
        for position in reversed(range(1, len(index.axes))):
            outer, axis = index.axes[position - 1 : position + 1]
            dividend, quotient = quotient, f"{name}{outer}" + "_outer" * (position > 1)
            lines += self.frame.format_divmod(
                dividend, index.shape[axis], quotient, f"{name}{axis}"
            )
        return lines

    def get_vector_size(self, view: View) -> int:
        """Return how many adjacent elements of `view` one instruction may access."""
        size = VECTOR_BYTES // view.dtype.itemsize
        if not (self.tile.is_vectorized and all(view.strides[1:]) and self.is_aligned(view)):
            return 1
        extents = (n if s == 1 else s for n, s in zip(view.shape, view.strides, strict=True))
        return 1 if any(extent % size for extent in extents) else size

    def format_access(
        self, view: View, indices: Sequence[_Index], *, is_full_tile: bool = True
    ) -> tuple[str, str]:
        """Return (addresses, mask). Indices of stride 0 are omitted unless `is_full_tile`."""
        vector_size, (_, first, last) = self.get_vector_size(view), Region.from_view(view)
        stride_type = "tl.int32" if last - first < _MAX_INT32_OFFSET else "tl.int64"
        if view not in self.pointers:
            self.pointers[view] = self.frame.add_pointer(view, is_aligned=vector_size > 1)
        terms, masks = [self.pointers[view]], []
        for index in (self.batch, *indices):
            strides = index.list_strides(view)
            for name, stride in strides:
                if stride != 1:
                    name += f" * {self.frame.add_integer(stride, vector_size, stride_type)}"
                terms.append(name)
            if index is not self.batch and (strides or is_full_tile):
                terms += [f"0 * {index.name}"] * (not strides)
                masks.append(f"{index.name}_mask")
        return " + ".join(terms), " & ".join(masks)

    def format_load(self, op: Op, indices: Sequence[_Index]) -> str:
        assert op.view
        address, mask = self.format_access(op.view, indices, is_full_tile=op.function == "take")
        if op.function == "take":
            stride = self.frame.add_integer(int(op.value), dtype="tl.int64")
            address += f" + t{op.inputs[0]}.to(tl.int64) * {stride}"
        return f"tl.load({address}, {mask}, 0)" if mask else f"tl.load({address})"

    def format_store(self, view: View, indices: Sequence[_Index], value: str) -> str:
        address, mask = self.format_access(view, indices)
        value += ".to(tl.int8)" * (view.dtype.kind == "b")
        return f"tl.store({address}, {value}, {mask})"

    def format_op(self, op: Op) -> str:
        if op.view:
            return self.format_load(op, self.indices)
        if op.function == "constant":
            return self.frame.add_float(op.value)
        if op.function == "product":
            return "product"
        if op.function.endswith("_rows"):
            function, identity = _REDUCTIONS[op.function.removesuffix("_rows")]
            return f"{function}(tl.where(r_mask, t{op.inputs[0]}, {identity}), 0, keep_dims=True)"
        return op.format_expression(_FUNCTION_NAMES)

    def generate_elementwise(self) -> list[str]:
        """Return the statements of the loop's ops and of its stores that do not reduce."""
        stage = self.stage
        lines = [
            f"t{index} = ({self.format_op(op)}).to({format_type(op)})"
            for index, op in enumerate(stage.loop.ops)
        ]
        if stage.overwrites(stage.reads):
            # Several threads may load one element, and all loads must precede its store.
            lines.append("tl.debug_barrier()")
        stores = (store for store in stage.loop.stores if not store.reduction)
        return lines + [self.format_store(s.view, self.indices, f"t{s.op_index}") for s in stores]

    def generate_reduction(self) -> list[str]:
        """Adjacent lanes follow the stage's last axis, which is contiguous in memory."""
        height, width, rows = self.tile.height, self.tile.width, self.rows
        if self.columns.axes[-1] == len(self.stage.loop.shape) - 1:
            row, column, shape, axis = f"lane // {width}", f"lane % {width}", (height, width), 1
        else:
            row, column, shape, axis = f"lane % {height}", f"lane // {height}", (width, height), 0
        start = [
            f"lane = tl.arange(0, {height * width})",
            *self.define_index(rows, f"tile * {height} + {row}"),
        ]
        self.indices = [rows, self.columns]
        body = self.define_index(self.columns, f"block * {width} + {column}")
        body += self.generate_elementwise()
        end = self.define_index(rows, f"tile * {height} + tl.arange(0, {height})")
        for index, store in enumerate(self.stage.loop.stores):
            if store.reduction:
                total, value = f"total{index}", f"t{store.op_index}"
                function, identity = _REDUCTIONS[store.reduction]
                update = "{} + {}" if store.reduction == "add" else "maximum({}, {})"
                start.append(
                    f"{total} = tl.full(lane.shape, {identity}, {format_type(store.view)})"
                )
                body.append(f"{total} = tl.where(c_mask, {update.format(value, total)}, {total})")
                result = f"{function}(tl.reshape({total}, {shape}), {axis})"
                end.append(self.format_store(store.view, [rows], result))
        block_count = self.frame.add_integer(count_blocks(self.stage, self.tile)[2])
        return [*start, *format_loop("block", block_count, body), *end]

    def generate_product(self, matmul: Matmul) -> list[str]:
        """float32 products use TF32 on the tensor cores: 11-bit operands, float32 accumulation."""
        left, right, frame, tile = matmul.left, matmul.right, self.frame, self.tile
        height, width, depth = tile.height, tile.width, tile.depth_bytes // left.dtype.itemsize
        _, row_blocks, column_blocks = count_blocks(self.stage, tile)
        views, element_type = self.stage.loop.views, format_type(matmul.out)
        left_k, right_k = _Index("ka", [2], left.shape), _Index("kb", [1], right.shape)
        rows = f"row_block * {height} + tl.arange(0, {height})[:, None]"
        columns = f"column_block * {width} + tl.arange(0, {width})[None, :]"
        inner = f"block * {depth} + tl.arange(0, {depth})"
        body = [
            *self.define_index(left_k, f"{inner}[None, :]", [left]),
            *self.define_index(right_k, f"{inner}[:, None]", [right]),
            "left = tl.load({}, {}, 0)".format(*self.format_access(left, [self.rows, left_k])),
            "right = tl.load({}, {}, 0)".format(
                *self.format_access(right, [right_k, self.columns])
            ),
            f"product = tl.dot(left, right, product, out_dtype={element_type})",
        ]
        block_count = frame.add_integer(-(-left_k.length // depth))
        return [
            *frame.format_divmod("tile", column_blocks, "tile_row", "column_block"),
            *frame.format_divmod("tile_row", row_blocks, "b", "row_block"),
            *self.define_index(self.rows, rows, [left, *views]),
            *self.define_index(self.columns, columns, [right, *views]),
            f"product = tl.full({height, width}, 0, {element_type})",
            *format_loop("block", block_count, body, tile.pipeline_depth),
        ]


def format_loop(name: str, count: str, body: Sequence[str], pipeline_depth: int = 1) -> list[str]:
    return [f"for {name} in tl.range({count}, num_stages={pipeline_depth}):", *indent_lines(body)]
