"""Model formulas. docs/formulas.md describes them.

A fit parses the text (`parser`, `factors`), encodes the columns that it names (`inputs`), and fits
one `FormulaTerm` (`fitting`). A fitted model needs only that term, so it never reads the text.
"""
