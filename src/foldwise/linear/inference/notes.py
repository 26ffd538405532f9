"""The lines under a coefficient table."""

from typing import TYPE_CHECKING

import numpy as np

from foldwise.formatting import escape_text, quote_text

if TYPE_CHECKING:
    from foldwise.linear.inference.summary import Summary

OVERDISPERSION_LEVEL = 0.01

_WEIGHTING_NOTES = {
    "relative": "Weights are scaled to mean 1: a row is one observation. "
    "For counts, use frequency_weights=True.",
    "frequency": "Weights are frequencies: a row of weight w is w observations.",
    "exposure": "A target is a sum over its exposure, so its weight includes exposure^(power − 1).",
}


def list_notes(summary: "Summary") -> list[str]:
    statistics = [
        {
            "deviance": summary.deviance,
            "null deviance": summary.null_deviance,
            "Pearson dispersion": summary.dispersion,
            "θ": summary.theta,
            "power": summary.power,
        },
        {
            "log likelihood": summary.log_likelihood,
            "AIC": summary.aic,
            "BIC": summary.bic,
            "σ²": summary.sigma2,
            "residual sd": summary.residual_sd,
            "R²": summary.r_squared,
        },
    ]
    notes = [
        *summary.source,
        f"{100 * summary.level:g}% intervals, from {summary.errors} standard errors",
        _describe_scale(summary),
        *(
            ", ".join(f"{k} {_format_values(v)}" for k, v in line.items() if v is not None)
            for line in statistics
        ),
    ]
    if summary.reference_levels:
        pairs = (" = ".join(map(escape_text, pair)) for pair in summary.reference_levels.items())
        notes.append(f"Reference levels: {', '.join(pairs)}")
    if summary.weighting:
        notes.append(_WEIGHTING_NOTES[summary.weighting])
    if summary.imputed:
        fills = ", ".join(
            f"{escape_text(term)} = {fill.value:.6g} ({100 * fill.fraction:.3g}% of rows)"
            for term, fill in summary.imputed.items()
        )
        notes.append(f"Missing cells are filled with the mean, and taken as observed: {fills}")
    if summary.aliased:
        names = ", ".join(map(quote_text, summary.aliased))
        notes.append(f"Aliased (constant, or fixed by the terms above): {names}")
    if summary.infinite:
        names = ", ".join(map(quote_text, summary.infinite))
        notes.append(f"No finite estimate, as they separate rows whose target is always 0: {names}")
        notes.append("The other estimates are those of a fit without these rows.")
        if "intercept" in summary.infinite and summary.reference_levels:
            notes.append("If they are the rows of a reference level, choose another one.")
    elif np.isnan(summary.std_errors).all():
        notes.append("Standard errors need more rows than coefficients, or more groups.")
    return list(filter(None, notes))


def _describe_scale(summary: "Summary") -> str:
    if summary.scale is None:
        return ""
    if np.all(summary.scale == 1):
        action = "are not scaled"
    else:
        source = "Pearson's" if np.all(summary.scale == summary.dispersion) else "a"
        action = f"are scaled by {source} dispersion of {_format_values(summary.scale)}"
    if (p_values := summary.overdispersion_p_value) is None:
        return f"The errors {action}."
    finding = "are" if np.any(p_values < OVERDISPERSION_LEVEL) else "are not clearly"
    evidence = "p < 1e-10" if np.all(p_values < 1e-10) else f"p = {_format_values(p_values, 2)}"
    return f"The counts {finding} overdispersed ({evidence}). The errors {action}."


def _format_values(values: float | np.ndarray, digits: int = 6) -> str:
    return " / ".join(f"{value:.{digits}g}" for value in np.atleast_1d(values))
