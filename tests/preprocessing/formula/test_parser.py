import re
from itertools import combinations

import formulaic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise import FoldwiseError
from foldwise.preprocessing.formula.parser import parse_formula

COLUMNS = ("y", "a", "b", "c", "net pay", "Sepal.Length", "yield", "a+b", "2019_total", "it's")


def list_terms(formula, columns=COLUMNS):
    parsed = parse_formula(formula, columns)
    terms = [":".join(factor.text for factor in term) for term in parsed.terms]
    return ["1"] * parsed.has_intercept + terms


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ a*b + a:c - 1", ["a", "b", "a:b", "a:c"]),
        ("a + 0", ["a"]),
        ("~ -1 + a", ["a"]),
        ("y ~ a + -1", ["a"]),
        ("y~0+a+1", ["1", "a"]),
        ("y ~ 1", ["1"]),
        ("y ~ (a + b + c)**2", ["1", "a", "b", "c", "a:b", "a:c", "b:c"]),
        ("y ~ (a + b)^2 - b:a", ["1", "a", "b"]),
        ("y ~ a/b", ["1", "a", "a:b"]),
        ("y ~ a + b %in% a", ["1", "a", "b:a"]),
        ("y ~ A +\n NetPay", ["1", "a", "net pay"]),
        ("y ~ `a+b` + `it's`:2019_total", ["1", "a+b", "it's:2019_total"]),
        ("y ~ log(yield) + sqrt(Sepal.Length)", ["1", "log(yield)", "sqrt(Sepal.Length)"]),
        ("y ~ I(a^2+1e-3*`net pay`)", ["1", "I(a ** 2 + 0.001 * `net pay`)"]),
        ("y ~ log(a) + np.log(a) + {a*b}", ["1", "log(a)", "a * b"]),
        ("""Q("y") ~ C(a,Treatment("x ~ (')"))""", ["1", """C(a, Treatment("x ~ (')"))"""]),
    ],
)
def test_terms(formula, expected):
    assert list_terms(formula) == expected


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("Y ~ .", ["1", "a", "b"]),
        ("y ~ .-1", ["a", "b"]),
        ("y~.^2", ["1", "a", "b", "a:b"]),
        ('y ~ . - Q("a") + log(a)', ["1", "b", "log(a)"]),
        (".", ["1", "a", "y", "b"]),
    ],
)
def test_dot_is_every_column_but_the_target(formula, expected):
    assert list_terms(formula, ("a", "y", "b")) == expected


@given(
    st.recursive(
        st.sampled_from("abc"),
        lambda operands: st.one_of(
            st.builds("({} {} {})".format, operands, st.sampled_from("+*:"), operands),
            st.builds("({} + a - b)".format, operands).map("({} + c)".format),
            st.builds("({}**2)".format, operands),
        ),
        max_leaves=6,
    )
)
def test_expansion_equals_that_of_formulaic(formula):
    expected = {frozenset(str(term).split(":")) for term in formulaic.Formula(formula)}
    assert {frozenset(term.split(":")) for term in list_terms(formula)} == expected


def test_a_long_sum_does_not_exceed_the_recursion_limit():
    names = [f"x{index}" for index in range(2500)]
    assert list_terms("+".join(names), names) == ["1", *names]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ sin(a)", '"sin", which is not a transform. The transforms are C, I, Q, log, log1p'),
        ("y ~ a.mean()", '"a.mean", which is not a transform'),
        ("y ~ I(a > 1)", "is not arithmetic"),
        ("y ~ a[0]", "is not arithmetic"),
        ("y ~ log(bs(a, df=4))", "is not arithmetic"),
        ("y ~ a + offset(log(b))", 'exposure="t"'),
        ("log(y) ~ a", 'left side must be one column, not "log(y)"'),
        ("y + a ~ b", "left side must be one column"),
        ("y ~ log(y)", 'target "y" is also on its right side'),
        ("y ~ I(2 + 3)", "reads no column"),
        ("y ~ I(a + 1/0)", 'constant "1 / 0" is not finite'),
        ("y ~ I(a + 9**9**9)", "is not finite"),
        ("y ~ I(a + center(1))", "requires a column"),
        ("y ~ log(a, 2)", "The signature is log(x)"),
        ("y ~ log()", "x must be given"),
        ("y ~ bs(a, 4, df=4)", "unexpected argument"),
        ("y ~ bs(a, df=2)", "df must be an integer from 3 to 100"),
        ("y ~ bs(a, df=9, knots=[1])", "df must be 4, or omitted"),
        ("y ~ bs(a, knots=b)", "knots must be a list of numbers"),
        ("y ~ ns(a)", "df must be an integer from 1"),
        ("y ~ ns(a, 2, Boundary.knots=1)", "must be two numbers"),
        ("y ~ cr(a, 3, constraints=1)", 'constraints must be "center"'),
        ("y ~ poly(a, 2.5)", "degree must be an integer"),
        ("y ~ poly(a, 2, raw=1)", "raw must be True or False"),
        ("y ~ C(a, Sum)", "Other contrasts are not supported"),
        ("y ~ C(log(a))", "x must be a column"),
        ("y ~ Q(a)", "a column name in quotes"),
        ("y ~ a**b", "write I(a**n)"),
        *[
            (formula, "is not valid")
            for formula in ["", "y ~", "y ~ a ~ b", "y ~ a +", "y ~ (a", "y ~ a b", "y ~ 2*a"]
        ],
        *[(formula, "is not valid") for formula in ["y ~ a + (1|b)", "y ~ `a`5", "y ~ log(a b)"]],
        (["a"], "formula must be a string"),
        pytest.param("a+" * 10_001, "the limit is 20,000", id="length"),
        pytest.param("(" * 21 + "a" + ")" * 21, "more than 20 deep", id="nesting"),
        pytest.param("I(" + "a+" * 60 + "a)", "more than 50 nested", id="depth"),
        pytest.param("I(" + "-" * 9000 + "a)", "is not valid", id="parser-depth"),
        pytest.param(":".join("abcdefghi"), "the limit is 8", id="order"),
        pytest.param(
            f"({'+'.join(map(''.join, combinations('abcdefghijklmnop', 2)))})**8",
            "limit of 5,000 terms",
            id="terms",
        ),
    ],
)
def test_invalid_formula(formula, message):
    with pytest.raises(FoldwiseError, match=re.escape(message)):
        parse_formula(formula, COLUMNS)


@pytest.mark.parametrize(
    "template", ["y ~ {}", "y ~ I({})", "{} ~ a", "y ~ C(a, {})", "y ~ {{{}}}"]
)
def test_python_code_is_not_evaluated(template, tmp_path):
    with pytest.raises(FoldwiseError):
        parse_formula(template.format(f"open({str(tmp_path / 'marker')!r}, 'w')"), COLUMNS)
    assert not any(tmp_path.iterdir())


@given(st.lists(st.sampled_from([*"ab10.~+-*:/^(),`'\"{}[]|%= ", "log(", "C(", "bs("]), max_size=9))
def test_any_text_is_parsed_or_refused(lexemes):
    try:
        parsed = parse_formula("".join(lexemes), COLUMNS)
    except FoldwiseError as error:
        assert "formula" in str(error)
    else:
        assert all(parsed.terms)
