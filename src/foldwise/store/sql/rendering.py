"""Each expression as a SQLGlot tree. Users' text enters only as literals and quoted names."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from sqlglot import exp

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.store.sql.expressions import Lookup, Operation

type Tree = Any

SOURCE_ALIAS = "source"

_BINARY = {
    **{"subtract": exp.Sub, "multiply": exp.Mul, "divide": exp.Div, "power": exp.Pow},
    **{"equal": exp.EQ, "not_equal": exp.NEQ, "less": exp.LT, "less_equal": exp.LTE},
    **{"greater": exp.GT, "greater_equal": exp.GTE, "bitwise_and": exp.And, "bitwise_or": exp.Or},
}
_UNARY = {
    **{"negative": exp.Neg, "invert": exp.Not, "absolute": exp.Abs, "sqrt": exp.Sqrt},
    **{"floor": exp.Floor, "sin": exp.Sin, "cos": exp.Cos},
}
# These write an operand twice. Unlike GREATEST, they keep a NULL in every dialect.
REPEATING_FUNCTIONS = ("maximum", "minimum", "exp", "log")
PRIMITIVES = (*_BINARY, *_UNARY, *REPEATING_FUNCTIONS, "add", "isnan", "matmul")

_MIN_EXPONENT = -600  # PostgreSQL raises an error on underflow
_MAX_CHAIN_LENGTH = 32  # SQLite limits the depth of an expression


def render_constant(value: Any) -> Tree:
    if isinstance(value, str):
        return exp.Literal.string(_require_plain_text(value))
    if isinstance(value, bool | np.bool_):
        return exp.Boolean(this=bool(value))
    if isinstance(value, int | np.integer):
        return exp.Literal.number(int(value))
    if math.isnan(value):
        return exp.Null()
    # Without an exponent, DuckDB would read a decimal of limited precision.
    text = repr(min(abs(float(value)), 1e308))
    magnitude = exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)
    return exp.Neg(this=magnitude) if value < 0 else magnitude


def quote_name(name: str) -> exp.Identifier:
    return exp.Identifier(this=_require_plain_text(name), quoted=True)


def render_expression(
    expression: Operation | Lookup, render: Callable[[Any], Tree], dialect: str
) -> Tree:
    """`render` returns a new tree of an operand."""
    if isinstance(expression, Lookup):
        return _render_lookup(expression.operands, expression.table, render)
    function, operands, attribute = expression.function, expression.operands, expression.attribute

    def operand(index: int) -> Tree:
        return _parenthesize(render(operands[index]))

    if function in _BINARY:
        return _BINARY[function](this=operand(0), expression=operand(1))
    if function in _UNARY:
        return _UNARY[function](this=operand(0))
    match function:
        case "add":
            return _render_sum(list(map(render, operands)))
        case "where":
            return _render_case([(render(operands[0]), render(operands[1]))], render(operands[2]))
        case "maximum" | "minimum":
            comparison: Any = exp.LT if function == "maximum" else exp.GT
            is_beyond = comparison(this=operand(0), expression=operand(1))
            return _render_case([(is_beyond, operand(1))], operand(0))
        case "greatest":
            trees = list(map(render, operands))
            return (
                exp.Greatest(this=trees[0], expressions=trees[1:], ignore_nulls=dialect != "sqlite")
                if trees[1:]
                else trees[0]
            )
        case "exp":
            underflows = exp.LT(this=operand(0), expression=render_constant(_MIN_EXPONENT))
            return _render_case([(underflows, render_constant(0.0))], exp.Exp(this=operand(0)))
        case "log":
            is_valid = exp.GT(this=operand(0), expression=render_constant(0))
            return _render_case([(is_valid, exp.Ln(this=operand(0)))], None)
        case "isnan":
            return exp.Is(this=operand(0), expression=exp.Null())
        case "to_float":
            return exp.cast(operand(0), "double", copy=False)
        case "index_of":  # the first of the other operands that equals the first
            branches = [(operand(i + 1), render_constant(i)) for i in range(len(operands) - 1)]
            return _render_case(branches, None, operand(0))
        case "interval":
            edges, side = attribute
            comparison = exp.LT if side == "right" else exp.LTE
            branches = [
                (comparison(this=operand(0), expression=render_constant(edge)), render_constant(i))
                for i, edge in enumerate(edges)
            ]
            return _render_case(branches, render_constant(len(edges)))
        case _:
            return _render_input(function, attribute, dialect)


def _render_input(kind: str, attribute: Any, dialect: str) -> Tree:
    """Read a "column" as it is, a "number" or "date" with NULL if missing, or a "label"'s key."""
    name, *label_keys = attribute
    column = exp.column(quote_name(name), SOURCE_ALIAS)
    if kind == "label":
        keys, unseen_key = label_keys
        text = exp.Trim(this=exp.cast(column, "text"))
        branches = [(render_constant(label), render_constant(key)) for label, key in keys.items()]
        subject = exp.Coalesce(this=text, expressions=[render_constant("")])
        return _render_case(branches, render_constant(unseen_key), subject)
    if kind == "date":  # SQLGlot has no translation of this for SQLite
        if dialect == "sqlite":
            return exp.Anonymous(this="UNIXEPOCH", expressions=[column, render_constant("subsec")])
        seconds = exp.Extract(this=exp.var("EPOCH"), expression=exp.cast(column, "timestamp"))
        return exp.cast(seconds, "double")
    if kind == "number":  # SQLite has no NaN, and imports an empty cell as blank text
        if dialect == "sqlite":
            is_blank = exp.Trim(this=column.copy()).eq(render_constant(""))
            return _render_case([(is_blank, exp.Null())], exp.cast(column, "double"))
        nan = exp.cast(render_constant("NaN"), "double")
        return exp.Nullif(this=exp.cast(column, "double"), expression=nan)
    return column


def _render_lookup(keys: Sequence[Operation], table: Array, render: Callable[[Any], Tree]) -> Tree:
    if not keys or (table == table.flat[0]).all():
        return render_constant(table.flat[0])
    branches = [
        (render_constant(index), _render_lookup(keys[1:], table[index, ...], render))
        for index in range(len(table))
    ]
    return _render_case(branches, None, render(keys[0]))


def _render_case(
    branches: Iterable[tuple[Tree, Tree]], default: Tree, subject: Tree = None
) -> Tree:
    ifs = [exp.If(this=condition, true=value) for condition, value in branches]
    return exp.Case(this=subject, ifs=ifs, default=default)


def _render_sum(addends: list[Tree]) -> Tree:
    if len(addends) > _MAX_CHAIN_LENGTH:
        starts = range(0, len(addends), _MAX_CHAIN_LENGTH)
        chains = (_render_sum(addends[start : start + _MAX_CHAIN_LENGTH]) for start in starts)
        return _render_sum(list(chains))
    total, *others = (a if isinstance(a, exp.Mul) else _parenthesize(a) for a in addends)
    for addend in others:
        total = exp.Add(this=total, expression=addend)
    return total


def _parenthesize(tree: Tree) -> Tree:
    return exp.Paren(this=tree) if isinstance(tree, exp.Binary | exp.Neg | exp.Not) else tree


def _require_plain_text(text: str) -> str:
    if "\0" in text:
        raise FoldwiseError(f"SQL cannot hold the NUL character in {quote_text(text)}. Remove it.")
    return text
