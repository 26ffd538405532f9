"""Fitting with a chosen solver or operator."""

from foldwise.linear.options import SolverOptions


def fit_with_options(model, *arguments, expected_solvers=None, exposure=None, **options):
    """Fit with `SolverOptions(**options)`, and assert that the chosen solver and operator ran."""
    model._solver_options = SolverOptions(**options)
    keywords = {} if exposure is None else {"exposure": exposure}
    try:
        report = model.fit(*arguments, **keywords)._solver_report
    finally:
        del model._solver_options
    if expected_solvers or options.get("solver"):
        assert report.solvers == (expected_solvers or {options["solver"]})
    if options.get("operator"):
        assert report.operator == options["operator"]
    return model
