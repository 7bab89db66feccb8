"""Rewards and limits computed from columns. The evaluator knows numbers, and no other Python."""

import ast
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import simpleeval

from tf_offrl.base.errors import InputError, first_line
from tf_offrl.core.features import category

# From a column's name, and 1 for the next row, -1 for the one before or else 0, to its values.
Lookup = Callable[[str, int], Any]

REWARD_FORMULA = "TableColumns.reward_formula"

UNARY = "abs sqrt exp log log10 log1p tanh sin cos sign floor ceil round square"
_LONGEST = 5_000
_OFFSETS = {"next": 1, "prev": -1}
_TIE = 1e-12  # Keeps a margin off 0 where two sides are equal, so that its sign still decides.
_QUOTED = re.compile(r"`([^`]+)`")


def _numeric(function: Callable[..., Any], n_arguments: int | None) -> Callable[..., Any]:
    """In floats, so that 9 ** 9 ** 9 overflows at once and a comparison can be negated."""

    def call(*arguments: Any) -> np.ndarray:
        if len(arguments) != (n_arguments or max(2, len(arguments))):
            raise TypeError(f"a function was given {len(arguments)} arguments")
        return np.asarray(function(*(np.asarray(value, float) for value in arguments)), float)

    return call


def _equal(left: Any, right: Any) -> np.ndarray:
    sides = [np.asarray(side) for side in (left, right)]
    if any(side.dtype.kind in "OU" for side in sides):
        sides = [s if s.ndim else np.array(category(s.item()), object) for s in sides]
        if sides[0].dtype != sides[1].dtype:
            raise TypeError("a column of numbers is compared with text")
    return np.asarray(sides[0] == sides[1], float)


_FUNCTIONS = {
    **{name: _numeric(getattr(np, name), 1) for name in UNARY.split()},
    **dict.fromkeys(("min", "minimum"), _numeric(lambda *v: functools.reduce(np.minimum, v), None)),
    **dict.fromkeys(("max", "maximum"), _numeric(lambda *v: functools.reduce(np.maximum, v), None)),
    "clip": _numeric(np.clip, 3),
    "where": _numeric(np.where, 3),
}
_BINARY = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    **dict.fromkeys((ast.And, ast.BitAnd), np.logical_and),
    **dict.fromkeys((ast.Or, ast.BitOr), np.logical_or),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{node: _numeric(function, 2) for node, function in _BINARY.items()},
    ast.Eq: _equal,
    ast.NotEq: lambda left, right: 1 - _equal(left, right),
    ast.USub: _numeric(np.negative, 1),
    ast.UAdd: _numeric(np.positive, 1),
    **dict.fromkeys((ast.Not, ast.Invert), _numeric(np.logical_not, 1)),
}
_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Constant),
    *(ast.Name, ast.Attribute, ast.Subscript, ast.Load, *_OPERATORS),
)


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """What each operator and each function's name does. `entry` takes one number of a list."""

    operators: Mapping[type, Callable[..., Any]]
    functions: Mapping[str, Callable[..., Any]]
    entry: Callable[[Any, Any], Any]


_NUMPY = Arithmetic(_OPERATORS, _FUNCTIONS, lambda rows, i: rows.reshape(len(rows), -1)[:, int(i)])
_MISTAKES = (TypeError, ValueError, IndexError, AttributeError, ArithmeticError, RecursionError)


def names_in(formula: str, setting: str = REWARD_FORMULA) -> list[str]:
    return list(dict.fromkeys(name for name, _ in references(formula, setting)))


def references(formula: str, setting: str = REWARD_FORMULA) -> list[tuple[str, int]]:
    return list(_parse(formula, setting)[1].values())


def evaluate(
    formula: str, lookup: Lookup, setting: str = REWARD_FORMULA, *, as_margin: bool = False
) -> np.ndarray:
    """A condition's margin is how far it is from changing, and is positive where it is true."""
    with np.errstate(all="ignore"):
        return np.asarray(compute(formula, lookup, _NUMPY, setting, as_margin=as_margin), float)


def compute(
    formula: str, lookup: Lookup, arithmetic: Arithmetic, setting: str, *, as_margin: bool
) -> Any:
    tree, columns = _parse(formula, setting)
    values = {key: lookup(*reference) for key, reference in columns.items()}
    operators = arithmetic.operators
    own = {"_and": operators[ast.And], "_or": operators[ast.Or], "_entry": arithmetic.entry}
    functions = {**arithmetic.functions, **own}
    evaluator = simpleeval.SimpleEval(operators, functions, values, allowed_attrs={})
    try:
        return evaluator.eval(formula, _margin(tree) if as_margin else tree)
    except (simpleeval.InvalidExpression, *_MISTAKES) as error:
        raise _refusal(formula, setting, first_line(error)) from error


def _margin(node: Any) -> ast.expr:
    """a > b becomes a - b, "and" the least of its parts, and "or" the most."""
    kind = node.func.id if isinstance(node, ast.Call) else type(getattr(node, "op", None))  # type: ignore[attr-defined]
    if kind in ("_and", "_or", ast.BitAnd, ast.BitOr):
        parts = node.args if isinstance(node, ast.Call) else (node.left, node.right)
        return _call("min" if kind in ("_and", ast.BitAnd) else "max", *map(_margin, parts))
    if kind in (ast.Not, ast.Invert):
        return ast.UnaryOp(ast.USub(), _margin(node.operand))
    if kind in (ast.Gt, ast.GtE, ast.Lt, ast.LtE):
        sides = (node.left, node.right) if kind in (ast.Gt, ast.GtE) else (node.right, node.left)
        tie = ast.Constant(_TIE if kind in (ast.GtE, ast.LtE) else -_TIE)
        return ast.BinOp(ast.BinOp(sides[0], ast.Sub(), sides[1]), ast.Add(), tie)
    return _call("where", node, ast.Constant(1), ast.Constant(-1))


def _parse(formula: str, setting: str) -> tuple[ast.AST, dict[str, tuple[str, int]]]:
    """The expression over whole columns, and the column and offset that each name stands for."""
    if len(formula) > _LONGEST:
        raise _refusal(formula, setting, f"it is longer than {_LONGEST:,} characters")
    quoted = {name: f"quoted_{index}_" for index, name in enumerate(_QUOTED.findall(formula))}
    rewriter = _ForColumns({key: name for name, key in quoted.items()})
    try:
        text = _QUOTED.sub(lambda found: quoted[found[1]], " ".join(formula.splitlines()))
        tree = ast.parse(text.strip(), mode="eval").body
        for node in ast.walk(tree):
            if not isinstance(node, _SYNTAX):
                hint = ". A power is written **" if isinstance(node, ast.BitXor) else ""
                raise SyntaxError(f"{type(node).__name__} is not arithmetic{hint}")
        return rewriter.visit(tree), rewriter.columns
    except (SyntaxError, MemoryError, *_MISTAKES) as error:
        reason = getattr(error, "msg", None) or first_line(error)
        raise _refusal(formula, setting, reason) from error


class _ForColumns(ast.NodeTransformer):
    """Python's and, or, if and chained comparisons need single values, so they become calls."""

    def __init__(self, quoted: dict[str, str]) -> None:
        self.quoted = quoted
        self.columns: dict[str, tuple[str, int]] = {}

    def visit_Name(self, node: ast.expr) -> ast.expr:
        path = ast.unparse(node).split(".")
        if not all(word.isidentifier() and not word.startswith("__") for word in path):
            raise SyntaxError(f"{'.'.join(path)[:60]} is not a column")
        offset = _OFFSETS[path.pop(0)] if len(path) > 1 and path[0] in _OFFSETS else 0
        key = f"column_{len(self.columns)}"
        self.columns[key] = ".".join(self.quoted.get(word, word) for word in path), offset
        return ast.Name(key)

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if (name := ast.unparse(node.func)) not in _FUNCTIONS:
            raise SyntaxError(f"{name[:60]} is not among its functions: {', '.join(_FUNCTIONS)}")
        return _call(name, *map(self.visit, node.args))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return _call("_entry", self.visit(node.value), self.visit(node.slice))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _call("where", *map(self.visit, (node.test, node.body, node.orelse)))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        name = "_and" if isinstance(node.op, ast.And) else "_or"
        return functools.reduce(functools.partial(_call, name), map(self.visit, node.values))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        inner = (each for side in node.comparators[:-1] for each in ast.walk(side))
        if any(isinstance(each, ast.Compare) for each in inner):
            raise SyntaxError("a chain of comparisons has another inside it")
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        pairs: list[ast.expr] = [
            ast.BinOp(sides[i], op, sides[i + 1])  # type: ignore[arg-type]
            for i, op in enumerate(node.ops)
        ]
        return functools.reduce(functools.partial(_call, "_and"), pairs)


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name), list(arguments), [])


def _refusal(formula: str, setting: str, reason: str) -> InputError:
    return InputError(f"{setting}={formula[:200]!r} cannot be used: {reason}.")
