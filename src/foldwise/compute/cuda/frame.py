"""The arguments of a stage's code: int64 words in GPU memory, with all sizes and addresses."""

from foldwise.compute.memory import encode_word
from foldwise.compute.tracing.tape import Op
from foldwise.compute.tracing.views import View

VECTOR_BYTES = 16  # of the widest load


def format_type(value: Op | View) -> str:
    return "tl." + value.dtype.name.replace("bool", "int1")


class Frame:
    """Collects the words, and the statements that load them. Each `add_` returns a variable name.

    A view takes three words: its address, replica stride and step stride, in bytes.
    """

    def __init__(self) -> None:
        self.words: list[int] = []
        self.views: dict[int, View] = {}  # by the index of the first word
        self.statements: list[str] = []

    def add_integer(self, value: int, multiple: int = 1, dtype: str = "tl.int32") -> str:
        """The compiler infers from the multiplication that `multiple` divides the value."""
        factor = f" * {multiple}" * (multiple > 1)
        return self._define_variable(f"{self._add_word(value // multiple)}.to({dtype}){factor}")

    def add_float(self, value: float) -> str:
        word = self._add_word(encode_word(value))
        return self._define_variable(f"{word}.to(tl.float64, bitcast=True)")

    def add_pointer(self, view: View, *, is_aligned: bool) -> str:
        self.views[len(self.words)] = view
        address = "{} + replica * {} + step * {}".format(*(self._add_word(0) for _ in range(3)))
        element_type = format_type(view) if view.dtype.kind != "b" else "tl.int8"
        pointer = f"({address}).to(tl.pointer_type({element_type}))"
        return self._define_variable(
            f"tl.multiple_of({pointer}, {VECTOR_BYTES})" if is_aligned else pointer
        )

    def format_divmod(self, x: str, divisor: int, quotient: str, remainder: str) -> list[str]:
        """Return statements for `quotient, remainder = divmod(x, divisor)`, with int32 x ≥ 0."""
        reciprocal = compute_reciprocal(max(1, divisor))
        multiplier, shift = (self.add_integer(n, dtype="tl.int64") for n in reciprocal)
        return [
            f"{quotient} = (tl.cast({x}, tl.int64) * {multiplier} >> {shift}).to(tl.int32)",
            f"{remainder} = {x} - {quotient} * {self.add_integer(divisor)}",
        ]

    def _define_variable(self, expression: str) -> str:
        name = f"a{len(self.statements)}"
        self.statements.append(f"{name} = {expression}")
        return name

    def _add_word(self, word: int) -> str:
        self.words.append(word)
        return f"tl.load(frame + {len(self.words) - 1})"


def compute_reciprocal(divisor: int) -> tuple[int, int]:
    """Return (m, s) such that x // divisor = x·m >> s for 0 ≤ x < 2³¹. A GPU divides slowly."""
    shift = 31 + (divisor - 1).bit_length()
    return -(-(1 << shift) // divisor), shift
