"""The formula of a derived input: arithmetic on other inputs, for numbers or whole arrays."""

import ast
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from simpleeval import SimpleEval

from tapcast.schema.limits import MAX_FORMULA_LENGTH, MAX_FORMULA_TERMS, MAX_INPUTS
from tapcast.schema.suggestions import format_suggestion
from tapcast_solvers.samples import Floats

# In backticks, or a word that is neither part of a number nor a function's name.
_OPERAND_PATTERN = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d]\w*+)(?!\s*\()")
_BACKTICKS_HINT = "put a name that contains spaces or symbols in backticks"


def _wrap_finite_only(function: Callable[..., Any]) -> Callable[..., Floats]:
    """Wrap `function` to return NaN where any argument is not finite, so 1 / (1 / 0) is NaN."""

    def apply(*arguments: Any) -> Floats:
        arrays = [np.asarray(argument, np.float64) for argument in arguments]
        finite = functools.reduce(np.logical_and, map(np.isfinite, arrays))
        values: Floats = np.where(finite, function(*arrays), np.nan)
        return values

    return apply


_OPERATORS = {
    ast.Add: _wrap_finite_only(np.add),
    ast.Sub: _wrap_finite_only(np.subtract),
    ast.Mult: _wrap_finite_only(np.multiply),
    ast.Div: _wrap_finite_only(np.divide),
    ast.Pow: _wrap_finite_only(np.power),
    ast.USub: _wrap_finite_only(np.negative),
    ast.UAdd: _wrap_finite_only(np.positive),
}
_UNARY_FUNCTIONS = {
    "abs": _wrap_finite_only(np.abs),
    "sqrt": _wrap_finite_only(np.sqrt),
    "exp": _wrap_finite_only(np.exp),
    "log": _wrap_finite_only(np.log),
    "log10": _wrap_finite_only(np.log10),
}
_VARIADIC_FUNCTIONS = {
    "min": _wrap_finite_only(lambda *arrays: functools.reduce(np.minimum, arrays)),
    "max": _wrap_finite_only(lambda *arrays: functools.reduce(np.maximum, arrays)),
}
_FUNCTIONS = _UNARY_FUNCTIONS | _VARIADIC_FUNCTIONS
_SYNTAX_HINT = (
    f"a formula may contain only inputs, numbers, + - * / ^, brackets and {', '.join(_FUNCTIONS)}"
)


class Formula:
    """A validated expression. The constructor raises ValueError if `text` is invalid."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_FORMULA_LENGTH:
            raise ValueError(f"a formula may contain at most {MAX_FORMULA_LENGTH:,} characters")
        index_by_name: dict[str, int] = {}
        # Use placeholders: Python normalises Unicode identifiers and reserves names like `yield`.
        self._code = _OPERAND_PATTERN.sub(
            lambda name: f" _{index_by_name.setdefault(name[1] or name[2], len(index_by_name))} ",
            text,
        )
        self._code = " ".join(self._code.replace("^", "**").split())
        self.operands = tuple(index_by_name)
        if "#" in self._code:  # Python would drop the rest as a comment
            raise ValueError(f"{text!r:.80} is not a valid formula; {_BACKTICKS_HINT}")
        try:
            self._tree = ast.parse(self._code, mode="eval").body
        except SyntaxError, RecursionError, MemoryError:
            raise ValueError(f"{text!r:.80} is not a valid formula; {_BACKTICKS_HINT}") from None
        _check_syntax_tree(self._tree)
        if not self.operands:
            raise ValueError("a formula needs at least one input")

    def __call__(self, operands: Sequence[Any]) -> Floats:
        """Evaluate with one number or array per name in `self.operands`. NaN where undefined."""
        names = {f"_{index}": values for index, values in enumerate(operands)}
        with np.errstate(all="ignore"):
            values = SimpleEval(_OPERATORS, _FUNCTIONS, names).eval(self._code, self._tree)
        finite_values: Floats = np.where(np.isfinite(values), values, np.nan)
        return finite_values


@functools.lru_cache(2 * MAX_INPUTS)
def parse_formula(text: str) -> Formula:
    return Formula(text)


def rename_operands(text: str, new_name: Callable[[str], str]) -> str:
    """Return the formula `text` with each operand mapped through `new_name`."""

    def replace_operand(name_match: re.Match[str]) -> str:
        new = new_name(old := name_match[1] or name_match[2])
        return name_match[0] if new == old else f"`{new}`"

    return _OPERAND_PATTERN.sub(replace_operand, text)


def _check_syntax_tree(tree: ast.expr) -> None:
    terms = [node for node in ast.walk(tree) if isinstance(node, ast.expr)]
    if len(terms) > MAX_FORMULA_TERMS:
        raise ValueError(
            f"a formula may contain at most {MAX_FORMULA_TERMS} names, numbers and operations"
        )
    called = set()
    for term in terms:
        match term:
            case ast.BinOp(op=op) | ast.UnaryOp(op=op) if type(op) in _OPERATORS:
                pass
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
                pass
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                _check_call(name, len(term.args))
                called.add(term.func)
            case ast.Name(id=name) if term in called or re.fullmatch(r"_\d+", name):
                pass
            case _:
                raise ValueError(f"{_SYNTAX_HINT}; {_BACKTICKS_HINT}")


def _check_call(name: str, argument_count: int) -> None:
    if name not in _FUNCTIONS:
        suggestion = format_suggestion(name, _FUNCTIONS)
        raise ValueError(
            f"{name!r:.60} is not a function{suggestion}; {_SYNTAX_HINT}; {_BACKTICKS_HINT}"
        )
    if name in _UNARY_FUNCTIONS and argument_count != 1:
        raise ValueError(f"{name} takes 1 argument, got {argument_count}")
    if name in _VARIADIC_FUNCTIONS and argument_count < 2:
        raise ValueError(f"{name} takes at least 2 arguments, got {argument_count}")
