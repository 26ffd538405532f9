"""From the text of a formula to its target and its terms.

formulaic turns the text into a tree of operators. They are expanded here, under a limit on the
work, because its own expansion of (a + b + ...)**n takes time exponential in n.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from foldwise.data.table import NameIndex
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.preprocessing.formula.factors import FactorParser, FactorSpec, MaskedText

MAX_LENGTH, MAX_NESTING = 20_000, 20
MAX_TERMS, MAX_INTERACTION_ORDER = 5000, 8
_MAX_EXPANSION_STEPS = 200_000

# Each term's factor indices in their written order, by their set. The intercept has none.
type _Terms = dict[frozenset[int], tuple[int, ...]]


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes
    ----------
    target : str or None
        The column on the left side.
    terms : tuple of tuple of FactorSpec
        The factors of each term but the intercept, with lower orders first.
    has_intercept : bool
    written_columns : tuple of str
        Every column that the right side names, even in a term that it removes.
    """

    target: str | None
    terms: tuple[tuple[FactorSpec, ...], ...]
    has_intercept: bool
    written_columns: tuple[str, ...]

    @property
    def factors(self) -> list[FactorSpec]:
        """The distinct factors of the terms."""
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def columns(self) -> set[str]:
        """The columns that the terms read."""
        return {name for factor in self.factors for name in factor.expression.columns}


def parse_target(formula: str) -> str | None:
    """Return the name on the left side of `formula`, or None if it has no left side."""
    return _split_sides(formula)[1]


def parse_formula(formula: str, columns: Sequence[str], unusable: Collection[str] = ()) -> Formula:
    """Parse `formula` for a table with these `columns`. A name that matches none is kept as it is.

    "." is every column but the target, and those of `unusable` that the formula does not name.
    """
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    (masked, target, right_side), name_index = _split_sides(formula), NameIndex(columns)

    def resolve_name(name: str) -> str:
        return name if (index := name_index.find(name)) is None else columns[index]

    parser, factor_parser = DefaultFormulaParser(), FactorParser(masked, resolve_name)
    try:
        tokens = list(parser.parse(right_side, target="tokens"))
        tree = parser.get_ast_from_tokens(tokens, context={})
        operands = {
            token.token: factor_parser.parse_factor(token.token)
            for token in tokens
            if token.kind in (token.Kind.NAME, token.Kind.PYTHON)
        }
    # Python's parser raises the last two for an expression that is nested too deeply.
    except (FormulaicError, SyntaxError, RecursionError, MemoryError):
        raise _create_syntax_error(formula) from None
    target = target and resolve_name(target)
    written = dict.fromkeys(name for spec in operands.values() for name in spec.expression.columns)
    dot_columns = [c for c in columns if c != target and (c in written or c not in unusable)]
    expander = _Expander(formula, operands, dot_columns)
    terms = expander.expand_node(tree)
    has_intercept, factors = terms.pop(frozenset(), None) is not None, list(expander.indices)
    specs = tuple(tuple(factors[i] for i in term) for term in sorted(terms.values(), key=len))
    parsed = Formula(target, specs, has_intercept, tuple(written))
    if target in parsed.columns:
        raise FoldwiseError(
            f"The formula's target {quote_text(target)} is also on its right side. Remove it there."
        )
    return parsed


def _split_sides(formula: str) -> tuple[MaskedText, str | None, str]:
    """Return the masked formula, the target's name, and the masked right side."""
    if not isinstance(formula, str):
        raise FoldwiseError(
            f'formula must be a string such as "y ~ a + log(b)", not {quote_text(repr(formula))}.'
        )
    if len(formula) > MAX_LENGTH:
        raise FoldwiseError(
            f"The formula has {len(formula):,} characters, and the limit is {MAX_LENGTH:,}. Write "
            '"." for all columns.'
        )
    masked = MaskedText(formula)
    depths = accumulate((char in "([{") - (char in ")]}") for char in masked.text)
    if max(depths, default=0) > MAX_NESTING:
        raise FoldwiseError(
            f"The formula nests parentheses more than {MAX_NESTING} deep. Simplify it."
        )
    left_side, _, right_side = (side.strip() for side in masked.text.rpartition("~"))
    if "~" in left_side or not right_side:
        raise _create_syntax_error(formula)
    if not left_side:
        return masked, None, right_side
    target, compact = masked.get_name(left_side), left_side.replace(" ", "")
    function, _, argument = compact.removesuffix(")").partition("(")
    if masked.get_name(function) == "Q":
        target = masked.get_string(argument)
    if not target:
        raise FoldwiseError(
            f"The formula's left side must be one column, not {quote_text(masked.restore(compact))}"
            ", so that predictions are in the target's units. For a model of log(mean), use "
            'family="gamma" or "poisson". Otherwise add the transformed target as a column.'
        )
    return masked, target, right_side


class _Expander:
    """Applies Wilkinson's operators to sets of terms."""

    def __init__(self, formula: str, operands: dict[str, FactorSpec], dot_columns: list[str]):
        self.indices: dict[FactorSpec, int] = {}
        self._formula, self._operands, self._dot_columns = formula, operands, dot_columns
        self._step_count = 0

    def expand_node(self, node: Any) -> _Terms:
        # A long sum is a deep chain of left operands, which recursion could not descend.
        chain = []
        while len(getattr(node, "args", ())) == 2:
            chain.append(node)
            node = node.args[0]
        terms = self._expand_leaf(node)
        for parent in reversed(chain):
            terms = self._apply_operator(parent.operator.symbol, terms, parent.args[1])
        return terms

    def _expand_leaf(self, node: Any) -> _Terms:
        if not hasattr(node, "operator") and node.token == "1":
            return {frozenset(): ()}
        if not hasattr(node, "operator") and node.token in self._operands:
            factors: Iterable[FactorSpec] = [self._operands[node.token]]
        elif hasattr(node, "operator") and node.operator.symbol == ".":
            factors = map(FactorSpec.from_column, self._dot_columns)
        else:
            raise _create_syntax_error(self._formula)
        return self._add({}, ((self.indices.setdefault(f, len(self.indices)),) for f in factors))

    def _apply_operator(self, symbol: str, left: _Terms, right_node: Any) -> _Terms:
        if symbol == "**":
            return self._raise_to_power(left, getattr(right_node, "token", ""))
        right = self.expand_node(right_node)
        match symbol:
            case "+":
                return self._add(left, right.values())
            case "-":
                for key in right:
                    left.pop(key, None)
                return left
            case ":" | "in":
                return self._multiply(left.values(), right)
            case "*":
                products = self._multiply(left.values(), right)
                return self._add(left, [*right.values(), *products.values()])
            case "/":
                parent = tuple(index for term in left.values() for index in term)
                return self._add(left, self._multiply([parent], right).values())
        raise _create_syntax_error(self._formula)

    def _raise_to_power(self, base: _Terms, exponent: str) -> _Terms:
        if not (exponent.isdecimal() and 1 <= float(exponent) <= MAX_INTERACTION_ORDER):
            raise FoldwiseError(
                "In a formula, (a + b)**n gives the interactions up to order n, an integer from 1 "
                f"to {MAX_INTERACTION_ORDER}. For the power of a column, write I(a**n)."
            )
        terms = base
        for _ in range(int(exponent) - 1):
            terms = self._multiply(terms.values(), base)
        return terms

    def _multiply(self, left: Iterable[tuple[int, ...]], right: _Terms) -> _Terms:
        return self._add({}, (tuple(dict.fromkeys(a + b)) for a in left for b in right.values()))

    def _add(self, terms: _Terms, addends: Iterable[tuple[int, ...]]) -> _Terms:
        """Add to `terms` in place, and return it."""
        for term in addends:
            terms.setdefault(frozenset(term), term)
            self._step_count += 1
            if len(terms) > MAX_TERMS or self._step_count > _MAX_EXPANSION_STEPS:
                raise FoldwiseError(
                    f"The formula's expansion exceeds the limit of {MAX_TERMS:,} terms. Use fewer "
                    "columns or interactions."
                )
            if len(term) > MAX_INTERACTION_ORDER:
                raise FoldwiseError(
                    f"The formula has an interaction of {len(term)} factors, and the limit is "
                    f"{MAX_INTERACTION_ORDER}. Use a lower order."
                )
        return terms


def _create_syntax_error(formula: str) -> FoldwiseError:
    return FoldwiseError(
        f"The formula {quote_text(formula, 200)} is not valid. Join columns and transforms with +, "
        '-, :, *, / and **, as in "y ~ a*b + log(c) - 1". Put a name with spaces or symbols in '
        'backticks, and arithmetic in I(). Random effects ("|") are not supported.'
    )
