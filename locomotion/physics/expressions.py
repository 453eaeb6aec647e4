"""Evaluate a parsed expression on any kind of scalar."""

import ast
import operator
from collections.abc import Callable, Mapping

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import atan2, clip, exp, log, maximum, minimum, power, sin_cos, sqrt, where
from locomotion.model.expressions import parse_expression

_FUNCTIONS: dict[str | type, Callable[..., Scalar]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: power,
    "sqrt": sqrt,
    "exp": exp,
    "log": log,
    "abs": abs,
    "min": minimum,
    "max": maximum,
    "sin": lambda x: sin_cos(x)[0],
    "cos": lambda x: sin_cos(x)[1],
    "tan": lambda x: operator.truediv(*sin_cos(x)),
    "atan": lambda x: atan2(x, 1.0),
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "tanh": lambda x: 2 / (1 + exp(-2 * clip(x, -15.0, 15.0))) - 1,
    "step": lambda x: where(x >= 0, 1.0, 0.0),
    "square": lambda x: x * x,
    "cube": lambda x: x * x * x,
    "recip": lambda x: 1 / x,
}


def evaluate_expression(text: str, position: Scalar, speed: Scalar) -> Scalar:
    values = {"q": position, "qdot": speed}
    for name, tree in parse_expression(text):
        values[name] = _evaluate_node(tree, values)
    return values[""]


def _evaluate_node(node: ast.expr, values: Mapping[str, Scalar]) -> Scalar:
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return float(value)
        case ast.Name():
            return values[node.id]
        case ast.UnaryOp():
            return -_evaluate_node(node.operand, values)
        case ast.BinOp():
            return _FUNCTIONS[type(node.op)](_evaluate_node(node.left, values), _evaluate_node(node.right, values))
        case ast.Call(func=ast.Name(id=name)):
            return _FUNCTIONS[name](*(_evaluate_node(argument, values) for argument in node.args))
    raise AssertionError(f"parse_expression accepted {ast.unparse(node)}")
