"""The runtime class of each record of a design matrix."""

from typing import get_args

from foldwise.preprocessing.design import Design
from foldwise.preprocessing.formula.bases import PiecewisePolynomial
from foldwise.preprocessing.formula.expressions import Expression
from foldwise.preprocessing.terms import DERIVED_TERMS, NumericTerm
from foldwise.preprocessing.terms.formula import Factor, FormulaTerm, Product, Transform
from foldwise.preprocessing.terms.text import TextTerm
from foldwise.store.schemas import design as schema
from foldwise.store.schemas.record import Binding, Bindings

_TERMS_BY_TAG = DERIVED_TERMS | {"formula": FormulaTerm, "text": TextTerm}

DESIGN_BINDINGS: Bindings = {
    schema.DesignRecord: Binding(Design),
    schema.NumericTermRecord: Binding(NumericTerm),
    schema.ExpressionRecord: Binding(Expression),
    schema.PiecewisePolynomialRecord: Binding(PiecewisePolynomial),
    schema.TransformRecord: Binding(Transform),
    schema.FactorRecord: Binding(Factor),
    schema.ProductRecord: Binding(Product),
    **{
        record: Binding(_TERMS_BY_TAG[record.__struct_config__.tag])
        for record in get_args(schema.DerivedTermRecord)
    },
}
