import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

from locomotion.compiler import cache, maths
from locomotion.compiler.autodiff import compute_vjp
from locomotion.compiler.backend import Stage
from locomotion.compiler.backends.cpu import CpuBackend, jit
from locomotion.compiler.graph import TraceError
from locomotion.compiler.random import hash_to_uniform
from locomotion.compiler.traced_array import to_traced_array
from locomotion.compiler.tracing import get_loop_items
from locomotion.compiler.ufuncs import UFUNCS


def run_compiled(function, *inputs, items=(1.0,), thread_count=1):
    """Compile `function(*scalars, loop items)`, and return its outputs for these arrays."""
    backend, names = CpuBackend(len(inputs[0]), thread_count), [str(index) for index in range(len(inputs))]
    kernel = backend.compile(lambda fields: dict(enumerate(function(*fields.values(), get_loop_items(fields)))), names)
    state = backend.allocate(len(inputs))
    state[:], state[:, : backend.num_envs] = 0, inputs
    return backend.link([Stage(kernel, items=np.array(items, np.float32))]).run(state)[:, : backend.num_envs]


def compute_formulas(x, items):
    table = [float(index**2) for index in range(41)]
    looked_up = maths.lookup(table, maths.search_sorted(lambda edge: x >= edge, np.linspace(-9.03, 9.03, 40).tolist()))
    folded = maths.fold(lambda variables, item: {"y": variables["y"] * 0.5 + item}, {"y": x}, items)["y"]
    gathered = (
        maths.gather(np.arange(600.0).reshape(30, 20), maths.rint(x + 0.001) + 10, 7),
        maths.count_below(np.arange(9) - 0.01, x),
    )
    trigonometry = [*maths.sin_cos(x), maths.atan2(x, 2.0), maths.atan2(-1.0, x)]
    algebra = [maths.exp(x / 4), maths.sqrt(abs(x)), maths.clip(-x, -1, 2), 3 - -x * -2, maths.log(abs(x) + 2)]
    return [*trigonometry, *algebra, looked_up, folded, *gathered]


@pytest.mark.parametrize(("count", "thread_count"), [(1, 1), (17, 1), (1000, 2), (5000, 7)])
def test_compiled_formulas_match_numpy(count, thread_count, monkeypatch):
    monkeypatch.setattr("locomotion.compiler.backends.cpu._MIN_OPERATIONS_PER_THREAD", 1)
    x = np.linspace(-20, 20, count, dtype=np.float32)
    actual = run_compiled(compute_formulas, x, items=[1, 2, 3], thread_count=thread_count)
    np.testing.assert_allclose(actual, compute_formulas(x.astype(float), [1.0, 2.0, 3.0]), rtol=1e-6, atol=3e-7)


def test_trace_in_chunks_matches_numpy(monkeypatch):
    monkeypatch.setattr("locomotion.compiler.backends.cpu.lowering._MAX_UNSPLIT_NODE_COUNT", 0)
    monkeypatch.setattr("locomotion.compiler.backends.cpu.lowering._SplitVectorLowering.chunk_node_count", 3)

    def compute_loop(x, items):
        sin, is_positive = maths.sin_cos(x)[0], x > 0

        def iterate(variables, item):
            a, b = variables.values()
            return {"a": maths.where(is_positive, b, a) * sin + maths.exp(-item), "b": maths.sin_cos(a + item)[1] - sin}

        return [*maths.fold(iterate, {"a": x, "b": sin}, items).values(), sin * 2]

    x = np.linspace(-3, 3, 37, dtype=np.float32)
    expected = compute_loop(x.astype(float), [1.0, 2.0, 3.0])
    np.testing.assert_allclose(run_compiled(compute_loop, x, items=[1, 2, 3]), expected, atol=2e-6)


def test_traced_equality_is_a_mask_and_cannot_be_branched_on():
    actual = run_compiled(lambda x, _: [x == 0, x != 0, maths.where(x == 2, 5.0, x)], [0.0, 2.0, np.nan])
    np.testing.assert_array_equal(actual, [[1, 0, 0], [0, 1, 1], [0, 5, np.nan]])
    with pytest.raises(TraceError, match="branches on a signal"):
        run_compiled(lambda x, _: [1.0 if x == 0 else 2.0], [0.0])


SPECIAL_VALUES = [0.0, 1.0, -1.0, 0.5, -2.0, 3.0, 1e-4, -1e-4, 0.09, 0.11, 30.0, -30.0, 80.0, np.nan]
A, B = (grid.ravel().astype(np.float32) for grid in np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES))
MASK_UFUNCS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)


def assert_traced_matches_numpy(function, a=A, b=B):
    with np.errstate(all="ignore"):
        expected = np.asarray(function(a.astype(float), b.astype(float)), float).astype(np.float32)
    actual = run_compiled(lambda x, y, _: np.ravel(function(to_traced_array([x]), to_traced_array([y]))), a, b)
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=3e-5, atol=2e-7)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_traced_ufunc_matches_numpy(ufunc):
    a, b = A, B
    if ufunc in (np.floor_divide, np.remainder, np.fmod):  # float32 cannot resolve the remainder of a large quotient
        a, b = A[abs(B) >= 0.5], B[abs(B) >= 0.5]
    assert_traced_matches_numpy(
        lambda a, b: ufunc(*[x > 0 if ufunc in MASK_UFUNCS else x for x in (a, b)][: ufunc.nin]), a, b
    )


def assign_through_mask(a, b):
    a = a.copy()
    a[b < 0] = 7
    a += b
    return a


EXPRESSIONS = {
    "constant operands": lambda a, b: [a**2, a**-1, a**0, abs(a) ** 1.5, 2**a, a % 3, a // 0.5, 1 - a, 2 / b],
    "masks as numbers": lambda a, b: [a * (b > 0), (a > 0) + (b > 0), (a > 0) * (b > 0), 1 - (a > 0), ~(a > 0) & True],
    "conversions": lambda a, b: [(a > 0).astype(float) - (b > 0), np.nan_to_num(a).astype(int), a.astype(bool)],
    "selection": lambda a, b: [np.where(a > b, a, 2), np.where(a, 1, b), np.select([a > 1, b > 1], [a, 3], -1)],
    "clipping": lambda a, b: [np.clip(a, -1, 2), a.clip(0), np.clip(a, None, b), np.clip(a, min=0.5), a.round(1)],
    "stacked sums": lambda a, b: [
        np.stack([a, b]).sum(0),
        np.stack([a > 0, b > 0]).sum(axis=0),
        np.stack([a, b]).mean(0),
    ],
    "stacked extremes": lambda a, b: [
        np.stack([a, b]).max(0),
        np.vstack([a, b]).min(0),
        np.stack([a > 0, b > 0]).any(0),
    ],
    "lists": lambda a, b: [
        np.sum([a, b], axis=0),
        np.mean([a, b], axis=0),
        np.linalg.norm([a, b], axis=0),
        sum([a, b]),
    ],
    "norms": lambda a, b: [np.linalg.norm(np.stack([a, b], -1), x, axis=-1) for x in (None, 1, np.inf)],
    "linear algebra": lambda a, b: [
        *(np.array([[1.0, 2], [3, 4]]) @ np.stack([a, b])),
        np.dot([1, 3], np.stack([a, b])),
    ],
    "tables": lambda a, b: [
        np.interp(np.nan_to_num(a), [-1, 0, 2], [5, 1, 4]),
        np.interp(np.nan_to_num(a), [0.2, 1, 3], [5, 1, 4], period=4),
        np.searchsorted([-1, 0, 2], np.nan_to_num(a)),
        np.searchsorted([-1, 0, 2], np.nan_to_num(a), side="right"),
    ],
    "constants like a signal": lambda a, b: [
        np.zeros_like(a) + b,
        np.ones_like(a, dtype=float),
        np.full_like(a, 3) * b,
    ],
    "assignment": assign_through_mask,
    "guarded division": lambda a, b: np.divide(a, b, out=np.zeros_like(a), where=b != 0),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_traced_numpy_expression_matches_numpy(name):
    assert_traced_matches_numpy(EXPRESSIONS[name])


@pytest.mark.parametrize("function", [np.sort, np.argmax, special.erf, np.median, float, lambda a: a[a > 0]])
def test_unsupported_operation_raises(function):
    with pytest.raises(TypeError):
        run_compiled(lambda x, y, _: [function(to_traced_array([x, y]))], [1.0], [2.0])


def test_gradients_match_derivatives_by_hand():
    def compute_gradients(x, _):
        (sin, cos), array = maths.sin_cos(x), to_traced_array([x])
        formulas = [sin * cos, maths.exp(-x / 4), 1 / (3 + abs(x)), maths.atan2(x, 2.0), maths.clip(x, -1, 2) ** 3]
        formulas += [maths.sqrt(maths.maximum(x, 0.0)), maths.where(x > 0, maths.log(x), 0.0), abs(x) ** 1.5]
        formulas += [x * maths.lookup([5.0, 7.0], maths.search_sorted(lambda edge: x >= edge, [0]))]
        formulas += [np.tanh(array)[0], np.interp(array, [-1, 0, 2], [5, 1, 4])[0]]
        return [compute_vjp([formula], [2.0], [x])[0] for formula in formulas]

    x = np.linspace(-5.05, 4.95, 41)
    expected = [np.cos(2 * x), -np.exp(-x / 4) / 4, -np.sign(x) / (3 + abs(x)) ** 2, 2 / (x**2 + 4)]
    expected += [3 * x**2 * ((x > -1) & (x < 2)), (x > 0) / 2 / np.sqrt(abs(x)), (x > 0) / x]
    expected += [1.5 * np.sign(x) * np.sqrt(abs(x)), np.where(x < 0, 5, 7), 1 / np.cosh(x) ** 2]
    expected += [np.select([x < -1, x < 0, x < 2], [0, -4, 1.5], 0)]
    np.testing.assert_allclose(run_compiled(compute_gradients, x), 2 * np.array(expected), rtol=1e-4, atol=1e-4)


def test_program_backward_restores_state_and_respects_masks():
    backend, names = CpuBackend(3), ["x", "gain", "mask"]
    square = backend.compile(lambda fields: {"x": fields["gain"] * fields["x"] ** 2}, names, differentiable=True)
    output = backend.compile(lambda fields: {0: 10 * fields["x"]}, names, differentiable=True)
    program, initial = (
        backend.link([Stage(square), Stage(square, mask_row=2), Stage(output)]),
        [[1, 2, 3], [2] * 3, [1, 0, 1]],
    )
    state, state_gradients, output_gradients = (backend.allocate(3) for _ in range(3))
    state[:], state_gradients[:], output_gradients[:] = 0, 0, 1
    state[:, :3], tape = initial, backend.allocate(program.tape_row_count)
    assert program.run(state, tape)[0, :3].tolist() == [80, 80, 6480]  # 10 g^3 x^4, or 10 g x^2 where masked
    program.run_backward(state, tape, state_gradients, output_gradients)
    assert state[:, :3].tolist() == initial
    assert state_gradients[:2, :3].tolist() == [[320, 80, 8640], [120, 40, 9720]]


def test_counter_based_samples_are_uniform_independent_and_equal_on_the_host():
    def sample(key, _):
        return [hash_to_uniform(key, 3.0, episode, index) for episode in (0.0, 1.0) for index in range(3)]

    keys = np.arange(20_000.0)
    samples = run_compiled(sample, keys)
    np.testing.assert_array_equal(samples, sample(keys, None))
    assert stats.kstest(samples.ravel(), "uniform").pvalue > 0.001
    assert abs(np.corrcoef([*samples[:, 1:], samples[0, :-1]]) - np.eye(7)).max() < 0.03


def test_normal_quantile_matches_scipy():
    probabilities = np.array([1e-7, 1e-4, 0.01, 0.3, 0.5, 0.6, 0.9, 0.9999], np.float32)
    actual = run_compiled(lambda x, _: [maths.normal_quantile(x)], probabilities)[0]
    np.testing.assert_allclose(actual, special.ndtri(probabilities.astype(float)), atol=5e-5)


def test_cached_code_is_reused_and_corruption_is_detected(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CACHE_DIRECTORY_ENV_VAR, str(tmp_path))
    run_compiled(lambda x, _: [x], [0.0])
    previous_paths = set(tmp_path.glob("kernels/*"))
    assert run_compiled(lambda x, _: [x * 1.234], [1.0]) == np.float32(1.234)
    (path,) = set(tmp_path.glob("kernels/*")) - previous_paths
    content = path.read_bytes()
    assert cache.load_or_create(path.name, create=None) == content[32:]
    path.write_bytes(content[:-9])
    jit._loaded[f"{path.name} kept alive"] = jit._loaded.pop(path.name)
    assert run_compiled(lambda x, _: [x * 1.234], [1.0]) == np.float32(1.234)
    assert path.read_bytes() == content
    assert run_compiled(lambda x, _: [x * 1.235], [1.0]) == np.float32(1.235)


def test_cache_evicts_least_recently_used_entries(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CACHE_DIRECTORY_ENV_VAR, str(tmp_path))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 35_000)
    for age_s, key in enumerate("abc"):
        cache.load_or_create(key, lambda: bytes(10_000))
        os.utime(tmp_path / "kernels" / key, (age_s, age_s))
    cache.load_or_create("a", create=None)
    cache.load_or_create("d", lambda: bytes(10_000))
    assert sorted(path.name for path in tmp_path.glob("kernels/*")) == ["a", "c", "d"]


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_world_writable_cache_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CACHE_DIRECTORY_ENV_VAR, str(tmp_path))
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    assert run_compiled(lambda x, _: [x * 4.321], [1.0]) == np.float32(4.321)
    assert not list(tmp_path.glob("kernels/*"))


STEP_PROGRAM = """
import gymnasium, locomotion, numpy as np
from locomotion.compiler.backends.cpu.target import get_host_target
target = get_host_target()
object.__setattr__(target, "features", tuple(name for name in target.features if {condition}))
env = gymnasium.make("locomotion/Prosthetics-v0", model="2d-prosthetic")
env.reset(seed=0)
env.reset()
print(sum(env.step(np.full(19, 0.3))[1] for _ in range(20)))
"""


def test_other_instruction_sets_give_the_same_physics(tmp_path):
    scores = [
        float(subprocess.check_output([sys.executable, "-c", STEP_PROGRAM.format(condition=condition)], cwd=tmp_path))
        for condition in ("True", "'avx512' not in name", "name.startswith('sse')")
    ]
    assert scores == pytest.approx([scores[0]] * 3, abs=1e-3)
    assert not list(tmp_path.iterdir())


FRAGMENTED_PROGRAM = """
import mmap
from locomotion.compiler import maths
from locomotion.compiler.backends.cpu import CpuBackend

def compute_long_formula(fields):
    x = fields["x"]
    for _ in range(300):
        x = maths.exp(x * 0.1)
    return {0: x}

CpuBackend.compile(lambda fields: {0: fields["x"]}, ["x"])
mappings = [None] * 100_000
for index in range(len(mappings)):
    mappings[index] = mmap.mmap(-1, 3 << 30 if index == 50_000 else mmap.PAGESIZE, mmap.MAP_PRIVATE, prot=0)
for index in range(0, 50_000, 50):
    mappings[index].close()  # the constants fit in these gaps, and the code only 3 GB away
print(CpuBackend.compile(compute_long_formula, ["x"]).output_row_count)
"""


@pytest.mark.skipif(os.name != "posix", reason="memory protection")
def test_code_loads_in_a_fragmented_address_space():
    assert subprocess.check_output([sys.executable, "-c", FRAGMENTED_PROGRAM], text=True) == "1\n"
