"""Turns the text of an expression into steps for a stack machine. Nothing in it is run as code."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from rootpval._util.sizes import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_LENGTH
from rootpval.errors import InputError, suggestion
from rootpval.formula import draw, operations
from rootpval.formula.operations import ARITHMETIC, COMPARISONS, FUNCTIONS, Operation

NAME, CONSTANT = -1, -2
Step = tuple[int, Any]
"""(NAME, a name), (CONSTANT, its value), or (a number of arguments, the operation that takes them)."""

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>0[xX][0-9a-fA-F]{1,13}|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>[^\W\d]\w*(?:(?:\.|::|(?<=AuxDyn):)\w+)*\$?)
    | (?P<quoted>`[^`]+`)
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|&&|\|\||<<|>>|[<>=!]=|\S)
    )""",
    re.VERBOSE,
)
_NAMESPACE = re.compile(r"^(TMath::|std::|np\.|numpy\.|math\.)")
_CONSTANTS = dict.fromkeys(("pi", "np.pi", "numpy.pi", "math.pi", "M_PI"), np.pi)
_CONSTANTS |= dict.fromkeys(("true", "True", "kTRUE"), 1) | dict.fromkeys(("false", "False", "kFALSE"), 0)

_CHOICE, _OR, _AND, _NOT, _BIT_OR, _BIT_AND, _COMPARE = range(1, 8)
_SHIFT, _SUM, _PRODUCT, _SIGN, _POWER, _INDEX = range(8, 14)
_BINDING = {
    **{"?": _CHOICE, "if": _CHOICE, "||": _OR, "or": _OR, "&&": _AND, "and": _AND},
    **{"|": _BIT_OR, "&": _BIT_AND, **dict.fromkeys(COMPARISONS, _COMPARE)},
    **{"<<": _SHIFT, ">>": _SHIFT, "+": _SUM, "-": _SUM},
    **{"*": _PRODUCT, "/": _PRODUCT, "%": _PRODUCT, "**": _POWER, "^": _POWER, "[": _INDEX},
}


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


@dataclass(frozen=True)
class _Term:
    """A parsed part. `bare` is its last operator, if no parentheses surround it and neighbours must care."""

    steps: tuple[Step, ...]
    kind: Literal["number", "condition", "text", "unknown"]
    bare: str | None = None


def parse(text: str, *, of_events: bool = False) -> tuple[Step, ...]:
    """The steps that compute `text`, operands first. An expression of events is held against TTree::Draw."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise InputError(f"An expression has {len(text)} characters; the limit is {MAX_EXPRESSION_LENGTH}.")
    return _Parser(text, of_events).whole()


def named_constants(text: str) -> set[str]:
    return {match["name"] for match in _TOKEN.finditer(text.rstrip())} & _CONSTANTS.keys()


def _apply(operation: Operation, *operands: _Term) -> tuple[Step, ...]:
    return (*sum((operand.steps for operand in operands), ()), (len(operands), operation))


class _Parser:
    """Precedence climbing. Forms that C++ and Python would read differently are refused."""

    def __init__(self, text: str, of_events: bool) -> None:
        self.text = text
        self.of_events = of_events
        self.depth = 0
        found = ((match, str(match.lastgroup)) for match in _TOKEN.finditer(text.rstrip()))
        tokens = [_Token(kind, match[kind], match.start(kind)) for match, kind in found]
        self.waiting = [_Token("end", "", len(text)), *reversed(tokens)]

    @property
    def next(self) -> _Token:
        return self.waiting[-1]

    def error(self, problem: str) -> InputError:
        shown = self.text if len(self.text) <= 120 else self.text[:117] + "..."
        return InputError(f"In the expression {shown!r}: {problem}")

    def unexpected(self, needed: str) -> InputError:
        token = self.next
        found = "the end" if token.kind == "end" else f"{token.text[:40]!r} at character {token.position + 1}"
        hint = " Equality is written ==." if token.text == "=" else ""
        return self.error(f"found {found}, where {needed} is needed.{hint}")

    def refuse_in_events(self, form: str) -> None:
        if self.of_events:
            raise self.error(f"TTree::Draw and Python group {form} differently. Add parentheses.")

    def spelt(self, spelling: str, operation: Operation) -> Operation:
        return draw.marked(spelling, operation) if self.of_events else operation

    def accept(self, text: str) -> bool:
        if found := self.next.text == text:
            self.waiting.pop()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(repr(text))

    def whole(self) -> tuple[Step, ...]:
        term = self.term()
        if self.next.kind != "end":
            raise self.unexpected("an operator")
        return self.not_text(term).steps

    def not_text(self, term: _Term) -> _Term:
        if term.kind == "text":
            raise self.error("text in quotes can only be compared, with == or !=.")
        return term

    def number(self, term: _Term) -> _Term:
        if term.kind == "number":
            return term
        return _Term(_apply(operations.real, self.not_text(term)), "number")

    def condition(self, term: _Term) -> _Term:
        if term.kind == "condition":
            return term
        return _Term(_apply(operations.truth, self.not_text(term)), "condition")

    def arithmetic(self, operation: Operation, *operands: _Term) -> _Term:
        return _Term(_apply(operation, *map(self.number, operands)), "number")

    def logic(self, operation: Operation, *operands: _Term) -> _Term:
        return _Term(_apply(operation, *map(self.condition, operands)), "condition")

    def term(self, floor: int = 0) -> _Term:
        """Everything up to the next operator that binds no tighter than `floor`."""
        if self.depth > MAX_EXPRESSION_DEPTH:
            raise self.error(f"it is nested more than {MAX_EXPRESSION_DEPTH} levels deep.")
        self.depth += 1
        left = self.prefix(floor)
        while _BINDING.get(self.next.text, 0) > floor:
            left = self.infix(left, self.waiting.pop().text)
        self.depth -= 1
        return left

    def prefix(self, floor: int) -> _Term:
        if self.accept("("):
            inner = self.term()
            self.expect(")")
            return replace(inner, bare=None)
        if self.accept("-"):
            operand = self.term(_SIGN)
            return replace(self.arithmetic(np.negative, operand), bare=operand.bare)
        if self.accept("+"):
            return self.number(self.term(_SIGN))
        if self.accept("!"):
            operand = self.term(_SIGN)
            if operand.bare in ("^", "**"):
                self.refuse_in_events(f"!a{operand.bare}b")
            return replace(self.logic(np.logical_not, operand), bare="negation")
        if self.accept("~"):
            return _Term(_apply(operations.invert, self.not_text(self.term(_SIGN))), "condition", "negation")
        if self.accept("not"):
            if floor >= _COMPARE:
                raise self.error("'not' inside arithmetic or a comparison needs parentheses around it.")
            return self.logic(np.logical_not, self.term(max(floor, _NOT)))
        return self.atom()

    def atom(self) -> _Term:
        kind, text, _ = self.next
        if kind in ("symbol", "end") or text in ("and", "or"):
            raise self.unexpected("a number or a name")
        self.waiting.pop()
        if kind == "text":
            return _Term(((CONSTANT, text[1:-1]),), "text")
        if kind == "quoted":
            return _Term(((NAME, text[1:-1]),), "unknown")
        if kind == "name" and self.accept("("):
            return self.call(text)
        if kind == "name" and text not in _CONSTANTS:
            return _Term(((NAME, text),), "unknown")
        if kind == "name":
            value = _CONSTANTS[text]
        else:
            value = int(text, 16) if text[:2].lower() == "0x" else float(text)
        if not np.isfinite(value):
            raise self.error(f"the number {text[:40]} is too large.")
        return _Term(((CONSTANT, np.float64(value)),), "number")

    def call(self, name: str) -> _Term:
        key = _NAMESPACE.sub("", name).lower()
        if key not in FUNCTIONS:
            raise self.error(f"there is no function {name[:40]!r}. {suggestion(key, FUNCTIONS)}")
        arguments: list[_Term] = []
        while not self.accept(")"):
            if arguments and not self.accept(","):
                raise self.unexpected("',' or ')'")
            arguments.append(self.term())
        operation, count = FUNCTIONS[key]
        while operation in (np.minimum, np.maximum) and len(arguments) > count:
            arguments.append(self.arithmetic(operation, arguments.pop(), arguments.pop()))
        if len(arguments) != count:
            raise self.error(f"{name} takes {count} argument(s), but has {len(arguments)}.")
        return self.arithmetic(self.spelt(name, operation), *arguments)

    def infix(self, left: _Term, symbol: str) -> _Term:
        binding = _BINDING[symbol]
        if binding == _INDEX:
            return self.element(left)
        if binding == _COMPARE:
            return self.comparison(left, symbol)
        if binding == _CHOICE:
            middle = self.term()
            self.expect(":" if symbol == "?" else "else")
            first, second = (left, middle) if symbol == "?" else (middle, left)
            return self.arithmetic(operations.where, first, second, self.term())
        right = self.term(_SIGN if binding == _POWER else binding)
        if binding == _POWER:
            if "^" in (symbol, right.bare) and right.bare in ("^", "**"):
                raise self.error("ROOT and Python group a^b^c differently. Add parentheses.")
            if right.bare == "**":
                self.refuse_in_events("a**b**c")
            return replace(self.arithmetic(np.power, left, right), bare=symbol)
        if symbol in ARITHMETIC:
            if left.bare == "%" and binding == _PRODUCT:
                self.refuse_in_events(f"a % b {symbol} c")
            return replace(self.arithmetic(self.spelt(symbol, ARITHMETIC[symbol]), left, right), bare=symbol)
        if binding == _SHIFT:
            if left.bare or right.bare:
                raise self.error(f"{symbol} beside another operator is ambiguous. Add parentheses.")
            shift = operations.Shift(np.left_shift if symbol == "<<" else np.right_shift)
            return _Term(_apply(shift, self.not_text(left), self.not_text(right)), "unknown", "shift")
        if binding in (_AND, _OR) or left.kind == right.kind == "condition":
            return self.logic(operations.AND if binding in (_AND, _BIT_AND) else operations.OR, left, right)
        if "comparison" in (left.bare, right.bare):
            raise self.error(
                f"{symbol} beside a comparison is ambiguous. Add parentheses, or write {symbol * 2}."
            )
        bits = operations.Bits(np.bitwise_and if symbol == "&" else np.bitwise_or)
        return _Term(_apply(bits, self.not_text(left), self.not_text(right)), "unknown")

    def element(self, lists: _Term) -> _Term:
        sign = -1 if self.accept("-") else 1
        if not re.fullmatch("[0-9]{1,9}", self.next.text):
            raise self.unexpected("a whole number as the index")
        element = operations.Element(sign * int(self.waiting.pop().text))
        self.expect("]")
        steps = _apply(element, self.not_text(lists))
        (kind, name), *picks = steps
        only_picks = kind == NAME and all(isinstance(pick, operations.Element) for _, pick in picks)
        if only_picks and self.accept("."):
            if self.next.kind != "name":
                raise self.unexpected("the name of a member")
            # The member of an element is that element of the members: p4[0].fE is p4.fE[0].
            steps = ((NAME, f"{name}.{self.waiting.pop().text}"), *picks)
            if self.next.text == "(":
                raise self.error("methods of objects are not available. Name a member, as in p4[0].fE.")
        return _Term(steps, "unknown")

    def comparison(self, left: _Term, symbol: str) -> _Term:
        if left.bare == "negation":
            raise self.error(f"'!a {symbol} b' is ambiguous. Write !(a {symbol} b) or (!a) {symbol} b.")
        symbols, operands = [symbol], [left, self.term(_COMPARE)]
        while self.next.text in COMPARISONS:
            symbols.append(self.waiting.pop().text)
            operands.append(self.term(_COMPARE))
        if len(symbols) > 1 and {link[0] for link in symbols} not in ({"<"}, {">"}, {"="}):
            raise self.error(f"the chain of {' and '.join(symbols[:4])} is ambiguous. Add parentheses.")
        if len(symbols) > 1 and symbol == "==":
            self.refuse_in_events("a == b == c")
        if symbol[0] in "<>" and any(operand.bare == "shift" for operand in operands):
            raise self.error(f"a shift beside {symbol} is ambiguous. Add parentheses.")
        kinds = {operand.kind for operand in operands}
        if "text" in kinds and (symbol not in ("==", "!=") or kinds - {"text", "unknown"}):
            raise self.error("text in quotes can only be compared with a name, with == or !=.")
        chain = operations.Comparison(tuple(COMPARISONS[link] for link in symbols))
        return _Term(_apply(chain, *operands), "condition", "comparison")
