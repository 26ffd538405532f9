"""Full-rank coding: where a categorical factor omits its reference level.

With all its levels, a factor a spans the intercept and its contrasts: a⁺ = 1 ⊕ a⁻. So the term a:b
spans 1 ⊕ a⁻ ⊕ b⁻ ⊕ a⁻:b⁻, one subspace for each subset of its factors. A term gets the subspaces
that no earlier term has. patsy uses the same rule.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

type Coding = dict[int, bool]  # by factor index, whether it omits its reference level


def iter_subspaces(factors: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield every subset of `factors`, with smaller ones first."""
    for size in range(len(factors) + 1):
        yield from combinations(factors, size)


def merge_subspaces(subspaces: Sequence[tuple[int, ...]]) -> list[Coding]:
    """Return fewer products with the same span, by applying s ⊕ s:a⁻ = s:a⁺ while possible."""
    codings = [dict.fromkeys(subspace, True) for subspace in subspaces]
    while merge := next(_iter_merges(codings), None):
        index, longer, factor = merge
        longer[factor] = False
        del codings[index]
    return codings


def _iter_merges(codings: list[Coding]) -> Iterator[tuple[int, Coding, int]]:
    """Yield the index of s, s:a⁻, and a."""
    for index, shorter in enumerate(codings):
        for longer in codings[index + 1 :]:
            if len(longer) == len(shorter) + 1 and shorter.items() <= longer.items():
                (factor,) = longer.keys() - shorter.keys()
                if longer[factor]:
                    yield index, longer, factor
