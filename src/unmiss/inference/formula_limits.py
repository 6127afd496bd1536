"""The allowlist and size limits of a formula's expressions, checked before any is evaluated on data."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from math import isfinite, prod
from numbers import Integral, Real
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, unknown

PLACEHOLDER = re.compile(r"\b_(\d+)_\b")
STRING_LITERAL = r"""'[^']*'|"[^"]*\""""
MAX_COEFFICIENT_COUNT = 500


def _compute_log(x: Array, base: Array | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _call_ufunc(ufunc: np.ufunc, *operands: Array) -> Any:
    """Call `ufunc` on its inputs only. NumPy would take a further operand for the output buffer, and overwrite it."""
    if len(operands) != ufunc.nin:
        raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} argument(s), not {len(operands)}")
    return ufunc(*operands)


_UFUNC_NAMES = ("log2", "log10", "log1p", "sqrt", "exp", "abs", "square", "power", "minimum", "maximum")
_FUNCTIONS: dict[str, Any] = {
    **{name: partial(_call_ufunc, getattr(np, name)) for name in _UFUNC_NAMES},
    **dict.fromkeys(("I", "offset"), lambda values: values),
    "log": _compute_log,
}
_SPLINE_PARAMETERS = {
    "bs": ("x", "df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound"),
    "cr": ("x", "df", "knots", "lower_bound", "upper_bound", "constraints"),
    "ns": ("x", "df", "knots", "lower_bound", "upper_bound"),
}
FUNCTION_NAMES = {
    *_FUNCTIONS, *_SPLINE_PARAMETERS, "center", "scale", "standardize", "C", "factor", "Treatment", "Sum", "Surv",
    "strata",
}  # fmt: skip
_SYNTAX_NODES = (ast.Expression, ast.Call, ast.keyword, ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple)
_ARITHMETIC_NODES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop)
_MAX_NODE_COUNT = 400  # in the syntax tree of one factor
_MAX_INTEGER = 2**63  # Beyond it, NumPy falls back on Python's unbounded integers.
_MAX_EXPONENT = 1024  # of a constant power; 2.0**1024 overflows


def find_column_indices(code: str) -> list[int]:
    """Return the distinct columns whose placeholders are in `code`, outside its string literals."""
    return list(dict.fromkeys(map(int, PLACEHOLDER.findall(re.sub(STRING_LITERAL, "", code)))))


def parse_expression(code: str, column_names: Sequence[Any]) -> ast.Expression:
    """Parse `code`. Raise ValueError unless it has only columns, bounded constants, arithmetic and FUNCTION_NAMES."""
    try:
        tree = ast.parse(code, mode="eval")
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise ValueError(f"{code} is not a valid expression") from None
    nodes = list(ast.walk(tree))
    if len(nodes) > _MAX_NODE_COUNT:
        raise ValueError(f"a term has over {_MAX_NODE_COUNT} syntax nodes. Compute it as a column")
    for node in nodes:
        is_indirect_call = isinstance(node, ast.Call) and not isinstance(node.func, ast.Name)
        if is_indirect_call or isinstance(node, ast.LShift) or not isinstance(node, _SYNTAX_NODES + _ARITHMETIC_NODES):
            raise ValueError(f"{code} may hold only columns, arithmetic and functions")
        if isinstance(node, ast.Name) and node.id not in FUNCTION_NAMES and not PLACEHOLDER.fullmatch(node.id):
            raise unknown("column", node.id, column_names)
    try:
        for node in reversed(nodes):  # Operands precede their operations, so 9**9**9 is never computed.
            _check_constants(node)
        if any(isinstance(node, ast.List | ast.Tuple) and _reads_column(node) for node in nodes):
            raise ValueError("has a column inside a list")
        if count_spline_columns(tree) > MAX_COEFFICIENT_COUNT:
            raise ValueError(f"has over {MAX_COEFFICIENT_COUNT} coefficients")
    except ValueError as error:
        raise ValueError(f"{code} {error}") from None
    return tree


def evaluate_expression(code: str, variables: Mapping[str, Any]) -> Any:
    """Evaluate `code`, which must have passed `parse_expression`, with `variables` and the stateless functions."""
    with np.errstate(all="ignore"):
        return eval(code, {"__builtins__": {}, **_FUNCTIONS, **variables})


def _reads_column(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Name) and PLACEHOLDER.fullmatch(child.id) for child in ast.walk(node))


def _evaluate_constant(node: ast.expr) -> Any:
    """Return the value of `node`, or None if it reads a column."""
    try:
        return None if _reads_column(node) else evaluate_expression(ast.unparse(node), {})
    except TypeError, ValueError, NameError, ArithmeticError:
        raise ValueError(f"has a constant, {ast.unparse(node)[:40]}, that cannot be computed") from None


def _check_constants(node: ast.AST) -> None:
    """Raise ValueError if `node` is constant arithmetic on anything but numbers of bounded size."""
    if isinstance(node, ast.BinOp):
        left, right = _evaluate_constant(node.left), _evaluate_constant(node.right)
        is_sequence = any(isinstance(operand, ast.List | ast.Tuple) for operand in (node.left, node.right))
        if is_sequence or not (isinstance(left, Real | None) and isinstance(right, Real | None)):
            raise ValueError("has arithmetic on a string or a list")
        if isinstance(node.op, ast.Pow) and left is not None and right is not None and float(right) > _MAX_EXPONENT:
            raise ValueError(f"has a constant exponent above {_MAX_EXPONENT:,}")
    if isinstance(node, ast.BinOp | ast.Constant):
        value = _evaluate_constant(node)
        if isinstance(value, Integral) and abs(int(value)) >= _MAX_INTEGER:
            raise ValueError("has an integer of over 63 bits. Write it as a float, such as 1e20")
        if isinstance(value, float) and not isfinite(value):
            raise ValueError("has a constant that is not finite")


def count_spline_columns(tree: ast.AST) -> int:
    """Return a lower bound on the design columns of the largest spline in `tree`, or 1. Validate spline arguments."""
    column_count = 1
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and (parameters := _SPLINE_PARAMETERS.get(getattr(node.func, "id", ""))):
            arguments: dict[Any, ast.expr] = dict(zip(parameters, node.args, strict=False))
            arguments |= {keyword.arg: keyword.value for keyword in node.keywords}
            if len(node.args) > len(parameters) or arguments.keys() - parameters:
                raise ValueError(f"takes only the arguments {', '.join(parameters)}")
            if "knots" in arguments and _reads_column(arguments["knots"]):
                raise ValueError("needs constants for knots")
            for name in arguments.keys() & {"df", "degree"}:
                if not isinstance(size := _evaluate_constant(arguments[name]), Real):
                    raise ValueError(f"needs a number for {name}")
                column_count = max(column_count, int(np.clip(float(size), 1, _MAX_INTEGER // 2)))
    return column_count


def check_coefficient_count[Key](terms: Iterable[Sequence[Key]], min_column_counts: Mapping[Key, int]) -> None:
    """Raise InputError if `terms`, whose factors have at least `min_column_counts` design columns, are too large."""
    min_count = sum(prod(min_column_counts[factor] for factor in term) for term in terms)
    if min_count > MAX_COEFFICIENT_COUNT:
        raise InputError(
            f"The model has at least {min_count:,} coefficients, too many to fit: the limit is {MAX_COEFFICIENT_COUNT}."
        )


def multiplies_names(node: ast.AST, names: Collection[str], is_operand: bool = False) -> bool:
    """Return whether one of `names` is in a product or a remainder, which for strings allocates without limit."""
    if isinstance(node, ast.Name):
        return is_operand and node.id in names
    if isinstance(node, ast.Compare):
        is_operand = False
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Mod):
        is_operand = True
    return any(multiplies_names(child, names, is_operand) for child in ast.iter_child_nodes(node))
