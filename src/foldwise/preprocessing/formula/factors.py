"""The operands of a formula: a column, or a call of one of the transforms.

A call has Python's syntax, so `ast.parse` reads it. Its tree is matched against fixed patterns, and
is never compiled or evaluated.
"""

import ast
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from foldwise.data.column import format_number
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.preprocessing.formula.bases import Polynomial, Spline
from foldwise.preprocessing.formula.expressions import FUNCTIONS, Expression

MAX_EXPRESSION_DEPTH = 50
MAX_SPLINE_DF, MAX_SPLINE_DEGREE, MAX_POLYNOMIAL_DEGREE = 100, 5, 10

_BOUNDS = ("lower_bound", "upper_bound")
# The parameters of each transform, in their positional order.
_PARAMETERS = {
    "C": ("x", "ref"),
    **dict.fromkeys(["I", "Q", *FUNCTIONS, "center"], ("x",)),
    **dict.fromkeys(["scale", "standardize"], ("x", "*", "ddof")),
    "poly": ("x", "degree", "raw"),
    "bs": ("x", "df", "knots", "degree", "include_intercept", *_BOUNDS, "*", "Boundary.knots"),
    "cr": ("x", "df", "knots", *_BOUNDS, "constraints"),
    "ns": ("x", "df", "knots", "*", *_BOUNDS, "Boundary.knots"),
}
_TRANSFORM_LIST = f"The transforms are {', '.join(_PARAMETERS)}."
_CONTRASTS = {"Treatment": ("reference",), "contr.treatment": ("base",)}
_FUNCTION_ALIASES = {
    **dict.fromkeys(["factor", "as.factor", "relevel"], "C"),
    **{f"{module}.{name}": name for module in ("np", "numpy") for name in FUNCTIONS},
}
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
}
_BOOLEANS = {"True": True, "TRUE": True, "T": True, "False": False, "FALSE": False, "F": False}
# Possessive quantifiers and the optional closing quote keep the scan linear in the length.
_LEXEME = re.compile(
    r"""(?P<syntax> %in% | (?: (?:\d++\.?+\d*+ | \.\d++) (?:[eE][+-]?\d+)? | \. ) (?![\w.]) )
    | `[^`]+` | "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)*+'? | [\w.]+""",
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"\b_(\d+)\b")


class MaskedText:
    """A formula in which each name and string is a placeholder: `log(yield)` is `_0(_1)`.

    Neither parser then sees a Python keyword, a dotted name or a quoted operator.
    """

    def __init__(self, formula: str) -> None:
        self._lexemes: list[str] = []
        self.text = " ".join(_LEXEME.sub(self._mask, formula).replace("^", "**").split())

    def _mask(self, match: re.Match[str]) -> str:
        if match["syntax"]:
            return f" {match[0]}"
        self._lexemes.append(match[0])
        return f" _{len(self._lexemes) - 1}"

    def restore(self, text: str) -> str:
        """Replace the placeholders in `text` by what the formula has."""
        return _PLACEHOLDER.sub(lambda match: self._lexemes[int(match[1])], text)

    def get_name(self, text: str) -> str | None:
        """Return the name, without backticks, if `text` is the placeholder of one."""
        if _PLACEHOLDER.fullmatch(text) and (lexeme := self.restore(text))[0] not in "'\"":
            return lexeme.strip("`")
        return None

    def get_string(self, text: str) -> str | None:
        """Return the string's value, if `text` is the placeholder of one."""
        if _PLACEHOLDER.fullmatch(text) and (lexeme := self.restore(text))[0] in "'\"":
            return re.sub(r"""\\(['"\\])""", r"\1", lexeme[1:-1])
        return None


@dataclass(frozen=True)
class Categorical:
    """`C`. A `reference` of None is the first level."""

    reference: str | None = None


@dataclass(frozen=True)
class FactorSpec:
    """An operand before the fit. Two spellings, such as log(x) and np.log(x), are equal."""

    expression: Expression
    encoding: Categorical | Polynomial | Spline | None = None
    text: str = field(default="", compare=False)

    @classmethod
    def from_column(cls, name: str) -> "FactorSpec":
        """Return the operand that is the column `name` itself."""
        return cls(Expression("column", column=name, text=name), text=name)

    @property
    def is_plain_column(self) -> bool:
        """Whether it is a column with no transform, which is encoded according to its type."""
        return self.encoding is None and self.expression.operation == "column"


class _Call(NamedTuple):
    function: str
    arguments: dict[str, ast.expr]  # by parameter name
    text: str


@dataclass(frozen=True)
class FactorParser:
    """`resolve_name` maps a name in the formula to that of a column."""

    masked: MaskedText
    resolve_name: Callable[[str], str]

    def parse_factor(self, token: str) -> FactorSpec:
        """Parse one operand of `masked.text`."""
        if name := self.masked.get_name(token):
            return FactorSpec.from_column(self.resolve_name(name))
        node = ast.parse(token, mode="eval").body
        text, call = self._format(node), self._match_call(node)
        encoding: Categorical | Polynomial | Spline | None = None
        if call and call.function == "C":
            return FactorSpec(*self._parse_categorical(call), text)
        if call and call.function == "poly":
            degree = self._get_integer(call, "degree", 1, 1, MAX_POLYNOMIAL_DEGREE)
            encoding, node = Polynomial(degree, self._get_boolean(call, "raw")), call.arguments["x"]
        elif call and call.function in ("bs", "cr", "ns"):
            encoding, node = self._parse_spline(call), call.arguments["x"]
        if not (expression := self._parse_expression(node)).columns:
            raise FoldwiseError(
                f"The formula's {quote_text(text)} reads no column. Write a column's name, in "
                "backticks if it is a number or has spaces or symbols."
            )
        return FactorSpec(expression, encoding, text)

    def _parse_expression(self, node: ast.expr, depth: int = 0) -> Expression:
        if depth > MAX_EXPRESSION_DEPTH:
            raise FoldwiseError(
                f"The formula has an expression of more than {MAX_EXPRESSION_DEPTH} nested "
                "operations. Compute it as a column of the table."
            )
        text, call, constant = self._format(node), self._match_call(node), 0.0
        match node:
            case ast.Name(id=token) if name := self.masked.get_name(token):
                return Expression("column", column=self.resolve_name(name), text=text)
            case ast.Constant(value=int() | float()):
                return _create_constant(float(text), text)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._parse_expression(operand, depth + 1)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                operation, nodes = "negative", [operand]
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                operation, nodes = _OPERATORS[type(operator)], [left, right]
            case _ if call and call.function == "I":
                return self._parse_expression(call.arguments["x"], depth + 1)
            case _ if call and call.function == "Q":
                if not (name := self._get_string(call.arguments["x"])):
                    raise _create_argument_error(call, "x", "a column name in quotes")
                return Expression("column", column=self.resolve_name(name), text=text)
            case _ if call and call.function in (*FUNCTIONS, "center", "scale", "standardize"):
                operation = "scale" if call.function == "standardize" else call.function
                nodes, constant = [call.arguments["x"]], self._get_integer(call, "ddof", 0, 0, 1)
            case _:
                raise FoldwiseError(
                    f"The formula's {quote_text(text)} is not arithmetic (+, -, *, /, **) on "
                    f"columns and numbers. Compute it as a column of the table. {_TRANSFORM_LIST}"
                )
        operands = tuple(self._parse_expression(operand, depth + 1) for operand in nodes)
        expression = Expression(operation, operands, constant=float(constant), text=text)
        if expression.columns:
            return expression
        if operation in ("center", "scale"):
            raise FoldwiseError(f"The formula's {quote_text(text)} requires a column.")
        with np.errstate(all="ignore"):
            return _create_constant(expression.evaluate(np.empty(0), ()), text)

    def _parse_categorical(self, call: _Call) -> tuple[Expression, Categorical]:
        inner = self._match_call(call.arguments["x"])
        if inner and inner.function == "C":  # relevel(factor(x), ref="b")
            call = call._replace(arguments=call.arguments | {"x": inner.arguments["x"]})
        expression = self._parse_expression(call.arguments["x"])
        if expression.operation != "column":
            raise _create_argument_error(call, "x", "a column")
        node = call.arguments.get("ref")
        if isinstance(node, ast.Call) and self._format(node.func) in _CONTRASTS:
            contrast = self._bind_arguments(node, self._format(node.func), _CONTRASTS)
            node = next(iter(contrast.arguments.values()), None)
        if node is None or (text := self._format(node)) in _CONTRASTS:
            return expression, Categorical()
        if (level := self._get_string(node)) is None and text in _BOOLEANS:
            level = str(_BOOLEANS[text])
        elif level is None:
            expected = 'a level, such as "b" or Treatment("b"). Other contrasts are not supported'
            level = format_number(self._parse_number(call, "ref", node, expected))
        return expression, Categorical(level)

    def _parse_spline(self, call: _Call) -> Spline:
        degree = self._get_integer(call, "degree", 3, 1, MAX_SPLINE_DEGREE)
        is_centered = "constraints" in call.arguments
        if is_centered and self._get_string(call.arguments["constraints"]) != "center":
            raise _create_argument_error(call, "constraints", '"center"')
        has_constant = call.function == "cr" and not is_centered
        has_constant |= self._get_boolean(call, "include_intercept")
        min_df = (degree if call.function == "bs" else 1) + has_constant  # with no inner knot
        knots: int | tuple[float, ...]
        if "knots" in call.arguments:
            knots = self._get_numbers(call, "knots")
            if (df := min_df + len(knots)) > MAX_SPLINE_DF:
                raise _create_argument_error(call, "knots", f"at most {MAX_SPLINE_DF - min_df}")
            self._get_integer(call, "df", df, df, df)
        else:
            default = min_df if call.function == "bs" else None
            knots = self._get_integer(call, "df", default, min_df, MAX_SPLINE_DF) - min_df
        bounds: list[float | None] = [
            self._parse_number(call, name, call.arguments[name]) if name in call.arguments else None
            for name in _BOUNDS
        ]
        if "Boundary.knots" in call.arguments:
            bounds = list(self._get_numbers(call, "Boundary.knots"))
            if len(bounds) != 2:
                raise _create_argument_error(call, "Boundary.knots", "two numbers")
        low, high = bounds
        return Spline(call.function, degree, knots, (low, high), has_constant, is_centered)

    def _match_call(self, node: ast.expr) -> _Call | None:
        """Return None if `node` is not a call. Raise FoldwiseError if it calls no transform."""
        if not isinstance(node, ast.Call):
            return None
        function = self._format(node.func)
        if (function := _FUNCTION_ALIASES.get(function, function)) == "offset":
            raise FoldwiseError(
                f"A formula cannot hold {quote_text(self._format(node))}. For offset(log(t)) pass "
                'exposure="t" to fit (--exposure t). For offset(t) pass offset="t" (--offset t).'
            )
        if function not in _PARAMETERS:
            raise FoldwiseError(
                f"The formula calls {quote_text(function)}, which is not a transform. "
                f"{_TRANSFORM_LIST} Compute anything else as a column of the table."
            )
        if "x" not in (call := self._bind_arguments(node, function, _PARAMETERS)).arguments:
            raise _create_argument_error(call, "x", "given")
        return call

    def _bind_arguments(self, node: ast.Call, function: str, signatures: Any) -> _Call:
        parameters = signatures[function]
        positional = parameters[: parameters.index("*")] if "*" in parameters else parameters
        arguments = dict(zip(positional, node.args, strict=False))
        arguments |= {self.masked.restore(k.arg or "**"): k.value for k in node.keywords}
        call = _Call(function, arguments, self._format(node))
        if len(arguments) < len(node.args) + len(node.keywords) or arguments.keys() - {*parameters}:
            raise FoldwiseError(
                f"The formula's {quote_text(call.text)} has an unexpected argument. The signature "
                f"is {function}({', '.join(parameters)})."
            )
        return call

    def _get_integer(self, call: _Call, name: str, default: int | None, low: int, high: int) -> int:
        expected = f"an integer from {low} to {high}" if low < high else f"{low}, or omitted"
        node = call.arguments.get(name)
        value = default if node is None else self._parse_number(call, name, node, expected)
        if value is None or value % 1 or not low <= value <= high:
            raise _create_argument_error(call, name, expected)
        return int(value)

    def _get_boolean(self, call: _Call, name: str) -> bool:
        text = self._format(call.arguments[name]) if name in call.arguments else "False"
        if text not in _BOOLEANS:
            raise _create_argument_error(call, name, "True or False")
        return _BOOLEANS[text]

    def _get_numbers(self, call: _Call, name: str) -> tuple[float, ...]:
        """Accept [1, 2], (1, 2), R's c(1, 2), and a single number."""
        nodes = [node := call.arguments[name]]
        if isinstance(node, ast.List | ast.Tuple):
            nodes = node.elts
        elif isinstance(node, ast.Call) and self._format(node.func) == "c" and not node.keywords:
            nodes = node.args
        return tuple(self._parse_number(call, name, item, "a list of numbers") for item in nodes)

    def _parse_number(
        self, call: _Call, name: str, node: ast.expr, expected: str = "a number"
    ) -> float:
        try:
            expression = self._parse_expression(node)
        except FoldwiseError:
            raise _create_argument_error(call, name, expected) from None
        if expression.columns:
            raise _create_argument_error(call, name, expected)
        return expression.constant

    def _get_string(self, node: ast.expr) -> str | None:
        return self.masked.get_string(node.id) if isinstance(node, ast.Name) else None

    def _format(self, node: ast.expr) -> str:
        return self.masked.restore(ast.unparse(node))


def _create_constant(value: Any, text: str) -> Expression:
    if not math.isfinite(value):
        raise FoldwiseError(f"The formula's constant {quote_text(text)} is not finite.")
    return Expression("constant", constant=float(value), text=text)


def _create_argument_error(call: _Call, name: str, expected: str) -> FoldwiseError:
    return FoldwiseError(f"In the formula's {quote_text(call.text)}, {name} must be {expected}.")
