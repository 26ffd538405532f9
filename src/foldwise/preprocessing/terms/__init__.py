"""The terms of a design matrix, and the registry from which `Design.fit` fits them."""

from foldwise.preprocessing.terms.base import Term, TermOptions
from foldwise.preprocessing.terms.numeric import NumericTerm
from foldwise.preprocessing.terms.one_hot import OneHotTerm
from foldwise.preprocessing.terms.polynomial import PolynomialTerm

# In the order of their columns, which follow those of the `NumericTerm` that every design has.
DERIVED_TERMS: dict[str, type[Term]] = {
    "one_hot": OneHotTerm,
    "polynomial": PolynomialTerm,
}

__all__ = ["DERIVED_TERMS", "NumericTerm", "OneHotTerm", "PolynomialTerm", "Term", "TermOptions"]
