"""Functions of floats, arrays and nodes alike, so that each formula is written once.

Floats and arrays use NumPy. Nodes use polynomial approximations that are accurate to float32.
"""

import functools
import math
import statistics
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from locomotion.compiler.graph import Graph, LoopRegion, Node, Scalar, get_operand_key, is_mask, to_mask, to_number

Variables = dict[str, Scalar]
_MAX_UNROLLED_EXPONENT = 16
_MIN_TAIL_PROBABILITY = 2.0**-25  # half the resolution of a float32 uniform sample


def _find_graph(*values: Scalar) -> Graph | None:
    return next((value.graph for value in values if isinstance(value, Node)), None)


def where(mask: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
    if isinstance(mask, Node):
        if get_operand_key(if_true) == get_operand_key(if_false):
            return if_true
        if is_mask(if_true) and is_mask(if_false):
            return (to_mask(mask) & if_true) | (~to_mask(mask) & if_false)
        return mask.graph.add("select", to_mask(mask), to_number(if_true), to_number(if_false))
    if isinstance(mask, np.ndarray):
        return np.where(mask, if_true, if_false)
    return if_true if mask else if_false


def logical_not(mask: Scalar) -> Scalar:
    return ~mask if isinstance(mask, Node | np.ndarray) else not mask


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return where(a < b, a, b)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return where(a > b, a, b)


def clip(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return minimum(maximum(x, low), high)


def sqrt(x: Scalar) -> Scalar:
    return x.sqrt() if isinstance(x, Node) else np.sqrt(x)


def rint(x: Scalar) -> Scalar:
    return x.apply("rint") if isinstance(x, Node) else np.rint(x)


def floor(x: Scalar) -> Scalar:
    rounded = rint(x)
    return where(rounded > x, rounded - 1, rounded)


def polynomial(coefficients: Sequence[Scalar], x: Scalar) -> Scalar:
    """Horner's rule, with the constant term first."""
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients), 0.0)


@functools.cache
def _fit_polynomial(function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degree: int) -> list[float]:
    fitted = np.polynomial.Chebyshev.interpolate(function, degree, domain=(low, high))
    return [float(np.float32(term)) for term in fitted.convert(kind=np.polynomial.Polynomial).coef]


# Each series has its leading term factored out, which makes it exact at zero.
def _exp2_tail(x: np.ndarray) -> np.ndarray:
    return np.expm1(x * math.log(2)) / x


def _sin_tail(square: np.ndarray) -> np.ndarray:
    return (np.sin(np.sqrt(square)) / np.sqrt(square) - 1) / square


def _cos_tail(square: np.ndarray) -> np.ndarray:
    return (np.cos(np.sqrt(square)) - 1) / square


def _atan_tail(square: np.ndarray) -> np.ndarray:
    return (np.arctan(np.sqrt(square)) / np.sqrt(square) - 1) / square


def _normal_tail(reciprocal: np.ndarray) -> np.ndarray:
    """The upper-tail quantile over t, against 1 / t, where t is the square root of -2 log(probability)."""
    return np.array([-statistics.NormalDist().inv_cdf(math.exp(-0.5 / x**2)) * x for x in reciprocal])


def exp(x: Scalar) -> Scalar:
    """When traced, the result saturates at 2 to the power of ±100."""
    if not isinstance(x, Node):
        return np.exp(x)
    exponent = clip(x * math.log2(math.e), -100.0, 100.0)
    integer_part = rint(exponent)
    remainder = exponent - integer_part
    mantissa = 1 + remainder * polynomial(_fit_polynomial(_exp2_tail, -0.5, 0.501, 4), remainder)
    return mantissa.apply("ldexp", integer_part)


def log(x: Scalar) -> Scalar:
    if not isinstance(x, Node):
        return np.log(x)
    is_regular = (x > 0) & (x < math.inf)
    regular = where(is_regular, x, 1.0)  # keeps the gradient of an unselected branch finite
    exponent = minimum((regular * math.sqrt(2)).apply("ilogb"), 127.0)
    mantissa = regular.apply("ldexp", -exponent)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = exponent * math.log(2) + ratio * polynomial([2 / (2 * k + 1) for k in range(5)], ratio * ratio)
    return where(is_regular, series, where(x == 0, -math.inf, where(x > 0, math.inf, math.nan)))


def power(base: Scalar, exponent: Scalar) -> Scalar:
    if _find_graph(base, exponent) is None:
        return np.power(np.asarray(base, float), exponent)
    if not isinstance(exponent, Node):
        if exponent == 0.5:
            return sqrt(base)
        if exponent % 1 == 0 and abs(exponent) <= _MAX_UNROLLED_EXPONENT:
            product = math.prod([base] * abs(int(exponent)), start=1.0)
            return product if exponent >= 0 else 1 / product
    root = exp(exponent * log(where(base == 0, 1.0, abs(base))) / 2)  # squaring extends exp to all of float32's range
    at_zero = where(exponent > 0, 0.0, where(exponent < 0, math.inf, math.nan))
    negative_sign = where(rint(exponent) == exponent, where(rint(exponent / 2) * 2 == exponent, 1.0, -1.0), math.nan)
    sign = where(exponent == exponent, where(base > 0, 1.0, where(base < 0, negative_sign, math.nan)), math.nan)
    result = where(base == 0, at_zero, root * root * sign)
    return where(result == result, result, where((base == 1) | (exponent == 0), 1.0, math.nan))


def sin_cos(angle_rad: Scalar) -> tuple[Scalar, Scalar]:
    if not isinstance(angle_rad, Node):
        return np.sin(angle_rad), np.cos(angle_rad)
    half_turns = rint(angle_rad / math.pi)
    coarse_pi = 3.140625  # few enough bits that its multiples are exact
    remainder = angle_rad - half_turns * coarse_pi - half_turns * (math.pi - coarse_pi)
    square, max_square = remainder * remainder, (math.pi / 2) ** 2
    sin = remainder + remainder * square * polynomial(_fit_polynomial(_sin_tail, 0.0, max_square, 3), square)
    cos = 1 + square * polynomial(_fit_polynomial(_cos_tail, 0.0, max_square, 4), square)
    sign = where(abs(half_turns - 2 * rint(half_turns / 2)) > 0.5, -1.0, 1.0)
    return sign * sin, sign * cos


def atan2(y: Scalar, x: Scalar) -> Scalar:
    if _find_graph(y, x) is None:
        return np.arctan2(y, x)
    ratio = minimum(abs(x), abs(y)) / maximum(maximum(abs(x), abs(y)), 1e-30)
    angle = ratio + ratio**3 * polynomial(_fit_polynomial(_atan_tail, 0.0, 1.0, 8), ratio * ratio)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(x < 0, math.pi - angle, angle)
    return where(y < 0, -angle, angle)


def normal_quantile(probability: Scalar) -> Scalar:
    """The inverse of the standard normal distribution function, finite at 0 and 1."""
    tail = maximum(minimum(probability, 1 - probability), _MIN_TAIL_PROBABILITY)
    if isinstance(tail, Node):
        t = sqrt(-2 * log(tail))
        magnitude = t * polynomial(_fit_polynomial(_normal_tail, 0.16, 0.85, 7), 1 / t)
    else:
        # Importing scipy.special instead would add 0.2 s to the first reset.
        magnitude = -np.asarray(np.frompyfunc(statistics.NormalDist().inv_cdf, 1, 1)(tail), float)
    return where(probability < 0.5, -magnitude, magnitude)


def search_sorted(predicate: Callable[..., Scalar], *tables: Sequence[float]) -> Scalar:
    """Count the leading rows of the tables that satisfy a monotonic predicate. The result is an index for `lookup`."""
    row_count, found = len(tables[0]), 0.0
    for bit in reversed(range(row_count.bit_length())):
        step = 2**bit
        rows = [min(index + step, row_count) - 1 for index in range(row_count + 1)]
        is_satisfied = predicate(*(lookup([table[row] for row in rows], to_index(found)) for table in tables))
        # A complete binary tree cannot overshoot.
        advanced = minimum(found + step, row_count) if row_count & (row_count + 1) else found + step
        found = where(is_satisfied, advanced, found)
    return to_index(found)


def count_at_most(table: Sequence[float], x: Scalar) -> Scalar:
    """Count the values of a short, sorted table that are at most `x`. The result is an index for `lookup`."""
    return search_sorted(lambda edge: x >= edge, table) if isinstance(x, Node) else np.searchsorted(table, x, "right")


def to_index(x: Scalar) -> Scalar:
    """Truncate to an integer."""
    return x.apply("index") if isinstance(x, Node) else np.asarray(x, int)[()]


def lookup(table: Sequence[float], index: Scalar) -> Scalar:
    """Read from a short table, which is compiled into the code."""
    if len(set(table)) == 1:
        return table[0]
    if isinstance(index, Node):
        return index.apply("lookup", attribute=tuple(table))
    return np.asarray(table)[index]


def gather(array: np.ndarray, *indices: Scalar) -> Scalar:
    """Read from an array of any size, with one index for each axis. Indices are truncated and clipped to the shape."""
    clipped = [to_index(clip(index, 0.0, size - 1.0)) for index, size in zip(indices, array.shape, strict=True)]
    if graph := _find_graph(*clipped):
        return graph.add("gather", *clipped, attribute=(graph.register_array(array), array.shape))
    return array[tuple(clipped)]


def count_below(sorted_array: np.ndarray, x: Scalar) -> Scalar:
    """Count the elements of an ascending array that are less than `x`."""
    if not isinstance(x, Node):
        return np.searchsorted(sorted_array, x)
    count: Scalar = 0.0
    for bit in reversed(range(len(sorted_array).bit_length())):
        candidate = minimum(count + 2**bit, len(sorted_array))
        count = where(x > gather(sorted_array, candidate - 1), candidate, count)
    return count


def fold(
    body: Callable[[Variables, Scalar], Variables], variables: Variables, items: Iterable[Scalar] | Node
) -> Variables:
    """Apply `body` for each item in turn. With a node as `items`, this traces a loop over run-time items."""
    if not isinstance(items, Node):
        return functools.reduce(body, items, variables)
    graph = items.graph
    loop_inputs = {
        name: graph.add("carry", initial, attribute=name, region=LoopRegion.INSIDE)
        for name, initial in variables.items()
    }
    for name, value in body(loop_inputs, items).items():
        graph.loop_outputs[loop_inputs[name].index] = value
    return {name: graph.add("result", carry, region=LoopRegion.AFTER) for name, carry in loop_inputs.items()}
