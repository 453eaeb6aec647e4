"""Parse OpenSim's algebraic expressions into a syntax tree. Nothing in them is executed."""

import ast
import functools

FUNCTION_ARITIES = {
    **dict.fromkeys(("sqrt", "exp", "log", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh"), 1),
    **dict.fromkeys(("abs", "step", "square", "cube", "recip"), 1),
    **dict.fromkeys(("min", "max"), 2),
}
_MAX_LENGTH, _MAX_DEPTH = 10_000, 150
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)


class ExpressionError(Exception):
    """The message names the part that is not supported."""


@functools.lru_cache(maxsize=256)
def parse_expression(text: str) -> tuple[tuple[str, ast.expr], ...]:
    """Return the named definitions in the order of evaluation, and last the result, whose name is empty."""
    if len(text) > _MAX_LENGTH:
        raise ExpressionError(f"an expression of over {_MAX_LENGTH:,} characters")
    names, definitions = {"q", "qdot"}, []
    for part in reversed("".join(text.split()).strip(";").split(";")):
        name, _, formula = part.rpartition("=")
        try:
            tree = ast.parse(formula.replace("^", "**"), mode="eval").body  # the precedences are Python's
        except (SyntaxError, RecursionError, MemoryError):
            raise ExpressionError(f"the expression {formula[:60]!r}") from None
        _validate_node(tree, names, 0)
        names.add(name)
        definitions.append((name, tree))
    return tuple(definitions)


def _validate_node(node: ast.expr, names: set[str], depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ExpressionError(f"over {_MAX_DEPTH} nested operations")
    operands: list[ast.expr]
    match node:
        case ast.Constant(value=int() | float()):
            operands = []
        case ast.Name(id=name) if name in names:
            operands = []
        case ast.UnaryOp(op=ast.USub()):
            operands = [node.operand]
        case ast.BinOp() if isinstance(node.op, _OPERATORS):
            operands = [node.left, node.right]
        case ast.Call(func=ast.Name(id=name), keywords=[]) if FUNCTION_ARITIES.get(name) == len(node.args):
            operands = node.args
        case _:
            raise ExpressionError(f"the term {ast.unparse(node)[:60]}")
    for operand in operands:
        _validate_node(operand, names, depth + 1)
