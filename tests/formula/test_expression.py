"""Expressions, against Python's own reading of the same formula."""

import math
import pickle
import re

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rootpval._util.sizes import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_LENGTH
from rootpval.errors import InputError
from rootpval.formula.expression import Expression
from rootpval.formula.operations import FUNCTIONS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

VALUES = {"a": 2.0, "b": -3.0, "c": 0.5, "zero": 0.0}
COLUMNS = {
    "pt": np.array([10, 30, 30, 50], dtype=np.float32),
    "eta": np.array([0.1, -2.6, 1.0, -1.0]),
    "tight": np.array([True, True, False, True]),
    "bits": np.array([1, 4, 6, 255], dtype=np.uint8),
    "kind": ak.Array(["GT", "TT", "GT", "GG"]),
    "jets": ak.Array([[], [40.0], [60.0, 20.0], [25.0, 24.0, 23.0]]),
}


def on_columns(text):
    return ak.to_list(Expression(text).evaluate(COLUMNS))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * c", 0.5),
        ("a - b - c", 4.5),
        ("a / c / a", 2),
        ("1 / 2", 0.5),
        ("-a ** 2", -4),
        ("-a^2", -4),
        ("a ** -1 * 4", 2),
        ("a ** 3 ** 2", 512),
        ("7 % a", 1),
        ("1e3 + .5 + 2. + 0x10", 1018.5),
        ("max(a, b, 7) + min(a, b)", 4),
        ("a > 1 ? b : c", -3),
        ("zero ? 1 : a < 0 ? 2 : 3", 3),
        ("b if zero else c", 0.5),
        ("zero == 0 ? 1 : 1 / zero", 1),
        ("(a > 1) + (b < 1)", 2),
        ("TMath::Pi() - pi + np.pi", math.pi),
        ("\ta +\r\n  `b` ", -1),
    ],
)
def test_values(text, expected):
    assert Expression(text).evaluate(VALUES) == expected


@pytest.mark.parametrize("name", sorted(name for name in FUNCTIONS if hasattr(math, name) and name != "pi"))
def test_functions_equal_those_of_math(name):
    arguments = (1.7 if name == "acosh" else 0.7, 0.3)[: FUNCTIONS[name][1]]
    found = Expression(f"{name}({', '.join(map(str, arguments))})").evaluate({})
    assert found == pytest.approx(getattr(math, name)(*arguments), rel=1e-14)


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (
            [
                "pt > 25 && TMath::Abs(eta) < 2.4",
                "pt>25&&fabs(eta)<2.4",
                "pt > 25 and abs(eta) < 2.4",
                "pt > 25 & abs(eta) < 2.4",
                "(pt > 25) & (np.abs(eta) < 2.4)",
                "(pt > 25) * (std::abs(eta) < 2.4)",
                "pt > 25 and -2.4 < eta < 2.4",
            ],
            [0, 0, 1, 1],
        ),
        (["!tight || pt < 20", "not tight or pt < 20", "~tight | (pt < 20)"], [1, 0, 1, 0]),
        (["pt < 20 || pt > 40 && eta > 0", "pt < 20 or pt > 40 and eta > 0"], [1, 0, 0, 0]),
        (["!(pt > 25)", "not pt > 25"], [1, 0, 0, 0]),
        (["tight == kTRUE", "tight == true", "tight == True", "!!tight"], [1, 1, 0, 1]),
        (["(bits & 4) != 0", "(bits & 0x4) == 4", "(bits & 260) > 0", "bits & 4 && 1"], [0, 1, 1, 1]),
        (
            ["(bits & (1 << 2)) != 0", "(bits >> 2) & 1", "bits >> 2 & 1", "(bits & (8 >> 1)) > 0"],
            [0, 1, 1, 1],
        ),
        (["1 << len(jets)", "2 ** len(jets)", "(1 << len(jets)) & (bits * 0 + 15)"], [1, 2, 4, 8]),
        (['kind == "GT"', "'GT' == kind", "not kind != 'GT'"], [1, 0, 1, 0]),
        (["Sum$(jets > 24)", "sum(jets > 24)"], [0, 1, 1, 1]),
        (["Length$(jets)", "len(jets)"], [0, 1, 2, 3]),
        (["TMath::Power(pt, 2)", "pt^2", "pt**2", "TMath::Sq(pt)"], [100, 900, 900, 2500]),
        (["len(jets) > 0 ? jets[0] : 1", "jets[0] if len(jets) else 1"], [1, 40, 60, 25]),
    ],
)
def test_root_and_python_spellings_agree(spellings, expected):
    assert {text: on_columns(text) for text in spellings} == dict.fromkeys(spellings, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("jets[1]", [None, None, 20, 24]),
        ("2 * jets[-1]", [None, 80, 40, 46]),
        ("jets[0] > 30", [None, True, True, False]),
        ("!(jets[0] > 30)", [None, False, False, True]),
        ("~(jets[0] > 30)", [None, False, False, True]),
        ("pt < 20 || jets[1] > 22", [True, None, False, True]),
        ("tight | (jets[1] > 22)", [True, True, False, True]),
        ("!(len(jets) > 1 && jets[1] > 22)", [True, True, True, False]),
        ("20 < pt < jets[1]", [False, None, False, False]),
        ("Alt$(jets[1], pt)", [10, 30, 20, 24]),
        ("Max$(jets) + Min$(jets)", [0, 80, 80, 48]),
        ("any(jets > 50)", [0, 0, 1, 0]),
        ("all(jets > 22)", [1, 1, 0, 1]),
    ],
)
def test_lists_that_may_be_too_short(text, expected):
    assert on_columns(text) == expected


@pytest.mark.parametrize("array", [np.array, lambda values: ak.Array(np.array(values))])
def test_narrow_types_are_computed_in_double_precision(array):
    columns = {"n": array([np.uint8(200)]), "flag": array([True]), "x": array([np.float32(0.1)])}
    for text, expected in {"n * n": 40_000, "-n": -200, "flag + flag": 2, "x > 0.1": True}.items():
        assert Expression(text).evaluate(columns)[0] == expected, text


def test_names():
    text = "InfoAuxDyn.weights[0] * `a-b [GeV]` + sqrt(lambda) + μ + pi"
    assert Expression(text).names == {"InfoAuxDyn.weights", "a-b [GeV]", "lambda", "μ"}
    assert Expression("p4[0].fP.fX + MuonsAuxDyn:pt[1]").names == {"p4.fP.fX", "MuonsAuxDyn:pt"}
    assert Expression.parameter("a + b").evaluate({"a + b": 3.0}) == 3


def test_all_64_bits_are_exact():
    words = {"word": np.array([2**63 + 1, 2], dtype=np.uint64), "n": np.array([63, 0], dtype=np.int32)}
    for text in ("word & 1", "word & (1 << 63)", "word & (1 << n)", "word >> 63"):
        assert (Expression(text).evaluate(words) != 0).tolist() == [True, False], text


def test_formulas_of_models_keep_the_meaning_that_they_have_in_python():
    expected = {"7 % 4 * a": 6, "a == 2 == a": 1, "5.5 % a": 1.5, "sign(zero)": 0, "a / zero": math.inf}
    assert {text: Expression(text).evaluate(VALUES) for text in expected} == expected


def test_equality_follows_the_meaning_and_survives_pickling():
    cut = Expression("jets[0] > 1 && TMath::Abs(b) < 2")
    assert len({cut, pickle.loads(pickle.dumps(cut)), Expression("(jets[0]>1.0) and abs(b)<2")}) == 1
    assert cut != Expression("jets[1] > 1 && abs(b) < 2")
    assert cut != Expression("jets[0] >= 1 && abs(b) < 2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found the end"),
        ("pt >", "found the end"),
        ("(pt", "')' is needed"),
        ("pt = 3", "Equality is written =="),
        ("2 pt", "'pt' at character 3"),
        ("1,5", "',' at character 2"),
        ("sqr(pt)", "Did you mean 'sqrt'?"),
        ("pow(pt)", "takes 2 argument(s), but has 1"),
        ("1e999", "too large"),
        ("jets[pt]", "a whole number as the index"),
        ("pt > 25 & tight", "Add parentheses, or write &&"),
        ("bits & 4 == 4", "ambiguous"),
        ("2^pt^2", "group a^b^c differently"),
        ("2^-pt**2", "group a^b^c differently"),
        ("!pt > 25", "ambiguous"),
        ("pt > 1 == tight", "ambiguous"),
        ("1 + not tight", "needs parentheses"),
        ("kind < 'GT'", "text in quotes"),
        ("ptt > 1", "Did you mean 'pt'?"),
        ("pt[0]", "needs a list of values per event"),
        ("~bits", "write ! or not"),
        ("eta % 2", "differs between C++ and Python"),
        ("1 << 2 + 1", "beside another operator"),
        ("bits >> 1 > 2", "a shift beside >"),
        ("1 << 64", "0 to 63 places"),
        ("eta & 1", "need whole numbers"),
        ("bits | -1", "gives a negative number"),
        ("Alt$(jets, 1)", "needs one element"),
        ("p4[0].Pt()", "methods of objects are not available"),
        ("p4[0].", "the name of a member"),
        ("kind + 1", "cannot be computed"),
        ("pt == 'GT'", "cannot be computed"),
        ("kind == 1", "cannot be computed"),
    ],
)
def test_bad_expressions_are_explained(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        on_columns(text)


@pytest.mark.parametrize(
    "text",
    [
        "open('made', 'w')",
        "__import__('pathlib').Path('made').touch()",
        "eval(\"open('made', 'w')\")",
        "pt.tofile('made')",
        "np.save('made', pt)",
        "(lambda: open('made', 'w'))()",
        "[open('made', 'w') for i in pt]",
        "pt; open('made', 'w')",
        "pt.__class__",
        "pt.size",
    ],
)
def test_code_is_never_run(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        on_columns(text)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("before", "after"), [("(", ")"), ("abs(", ")"), ("+", ""), ("1 ? ", " : 0")])
def test_the_limit_on_nesting(before, after):
    def nested(depth):
        return Expression(before * depth + "a" + after * depth)

    assert nested(MAX_EXPRESSION_DEPTH).evaluate(VALUES) == 2
    with pytest.raises(InputError, match="nested more than 100"):
        nested(MAX_EXPRESSION_DEPTH + 1)


def test_the_limit_on_length():
    terms = MAX_EXPRESSION_LENGTH // 2
    assert Expression("+a" * terms).evaluate(VALUES) == 2 * terms
    with pytest.raises(InputError, match="the limit is 10000"):
        Expression("+a" * terms + " ")


def _joined(parts, *symbols):
    return st.tuples(parts, st.sampled_from(symbols), parts).map(" ".join)


def _wrapped(parts, *patterns):
    return st.builds(str.format, st.sampled_from(patterns), parts)


# Parts are joined without parentheses, so that the readers' precedence decides the result.
arithmetic = st.recursive(
    st.sampled_from(["a", "b", "c", "zero", "1.5", "4."]),
    lambda parts: (
        _joined(parts, "+", "-", "*", "/") | _wrapped(parts, "({})", "-{}", "abs({})", "({}) ** a + c")
    ),
    max_leaves=6,
)
conditions = st.recursive(
    _joined(arithmetic, "<", "<=", ">", ">=", "==", "!="),
    lambda parts: _joined(parts, "and", "or") | _wrapped(parts, "({})", "not ({})"),
    max_leaves=4,
)


@seeded
@given(arithmetic | conditions)
def test_random_formulas_mean_what_they_do_in_python(text):
    with np.errstate(all="ignore"):
        in_numpy = re.sub(r"\d\.\d?", r"real(\g<0>)", text)  # Python's floats raise on division by zero.
        expected = eval(in_numpy, {"real": np.float64} | {key: np.float64(x) for key, x in VALUES.items()})
    in_root = text
    for python, root in {"and": "&&", "or": "||", "not ": "!", "abs": "TMath::Abs", "**": "^"}.items():
        in_root = in_root.replace(python, root)
    for spelling in (text, in_root, in_root.replace(" ", "")):
        np.testing.assert_allclose(float(Expression(spelling).evaluate(VALUES)), float(expected), rtol=1e-12)


@seeded
@given(arithmetic | conditions)
def test_arrays_give_what_their_elements_give(text):
    expression = Expression(text)
    rows = [VALUES, {name: -value for name, value in VALUES.items()}]
    columns = {name: np.array([row[name] for row in rows]) for name in VALUES}
    expected = [float(expression.evaluate(row)) for row in rows]
    np.testing.assert_allclose(np.broadcast_to(expression.evaluate(columns), 2), expected, rtol=1e-12)


PIECES = [
    *COLUMNS,
    *"()[]+-*/%^&|!~<>?:,.'`01 ",
    "==",
    "&&",
    " not ",
    " if ",
    " else ",
    "sum(",
    "'GT'",
    "1e300",
]
operands = st.recursive(
    st.sampled_from([*COLUMNS, "0", "-1", "2.5", "1e300", "'GT'"]),
    lambda parts: (
        _joined(parts, *"+%^&|<", "==", "&&", "? pt :")
        | _wrapped(
            parts,
            "({})",
            "{}[1]",
            "{}[-1]",
            "~{}",
            "!{}",
            "sum({})",
            "len({})",
            "any({})",
            "erf({})",
            "Max$({})",
            "Alt$({}, 1)",
        )
    ),
    max_leaves=4,
)


@settings(seeded, max_examples=600)
@given(operands | st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=20))
def test_any_text_gives_a_value_per_event_or_a_short_error(text):
    try:
        result = Expression(text).evaluate(COLUMNS)
    except InputError as error:
        assert len(str(error)) < 500
    else:
        assert getattr(result, "ndim", 0) == 0 or len(result) == 4
