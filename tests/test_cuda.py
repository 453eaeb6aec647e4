"""The CUDA back end without a GPU: its lowering on the CPU, its PTX, and the learners' GPU code path."""

import os
import subprocess
import sys
from importlib.metadata import files
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from host_driver import HostDriver
from test_compiler import compute_formulas, run_compiled
from torch.utils._python_dispatch import TorchDispatchMode

import locomotion
from locomotion import InputError
from locomotion.algorithms.cuda_graph import resample_indices
from locomotion.compiler.backend import Stage
from locomotion.compiler.backends.cuda import CudaBackend, lowering
from locomotion.compiler.random import hash_to_uniform
from locomotion.compiler.tracing import get_loop_items
from locomotion.envs.device_state import DeviceState
from locomotion.envs.tensor_env import TensorEnv
from locomotion.policy.evaluation import run_episodes
from locomotion.policy.networks import Actor
from locomotion.registration import BUILT_IN_ENVS
from locomotion.training.builder import build_algorithm, build_policy_env, build_training_task

X = np.linspace(-20, 20, 37, dtype=np.float32)


def compute_every_operation(x, items):
    return [*compute_formulas(x, items), hash_to_uniform(abs(x), 1.0, 2.0, 3.0, 4), ((x > 1) | ~(x > -3)) & (x != 20)]


def compile_formulas(backend):
    def run_formulas(fields):
        return dict(enumerate(compute_every_operation(fields["x"], get_loop_items(fields))))

    return Stage(backend.compile(run_formulas, ["x"]), items=np.array([1, 2, 3], np.float32))


def run_formulas(driver):
    backend = CudaBackend(len(X), driver)
    state = backend.allocate(1)
    state[0, : len(X)] = torch.from_numpy(X)
    return backend.link([compile_formulas(backend)]).run(state)[:, : len(X)]


def test_ptx_lowering_equals_vector_code_on_every_operation():
    expected = run_compiled(compute_every_operation, X, items=[1, 2, 3])
    np.testing.assert_allclose(run_formulas(HostDriver()), expected, rtol=1e-6, atol=1e-7)


def test_ptx_self_check_rejects_a_wrong_kernel():
    class FaultyDriver(HostDriver):
        def generate_code(self, trace):
            first, second, *_ = trace.stores
            trace.stores[first] = trace.stores[second]
            return super().generate_code(trace)

    with pytest.raises(RuntimeError, match="failed its self-check: row 0 of its outputs"):
        run_formulas(FaultyDriver())


def test_ptx_lowering_equals_vector_code_on_steps_resets_and_gradients():
    results, options = [], {"model": "2d", "frame_skip": 2, "substep_s": 0.0025, "max_episode_steps": 3}
    for uses_threads in (False, True):
        env = locomotion.make_tensor_env("locomotion/Prosthetics-v0", 3, differentiable=True, **options)
        env.storage = DeviceState(env.batch, HostDriver()) if uses_threads else env.storage
        env.reset(seed=1)
        actions = torch.linspace(0.1, 0.9, 66).view(3, 22).requires_grad_()
        steps = [env.step(actions) for _ in range(4)]
        assert [bool(step[3].all()) for step in steps] == [False, True, False, False]
        observations, rewards = (torch.stack([step[index] for step in steps]) for index in (0, 1))
        results.append((observations, rewards, *torch.autograd.grad(rewards.sum(), actions)))
    assert results[0][2].abs().max() > 0.01
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(lowering, "_MAX_UNSPLIT_NODE_COUNT", 0)
    monkeypatch.setattr(lowering._SplitThreadLowering, "chunk_node_count", 7)


def test_ptx_lowering_in_chunks_equals_vector_code(small_chunks):
    test_ptx_lowering_equals_vector_code_on_every_operation()


def assemble_ptx(code):
    ptxas = next(path.locate() for path in files("triton") if path.name == "ptxas")
    command = [ptxas, "--gpu-name=sm_90", "--opt-level=0", "--verbose", f"--output-file={os.devnull}", "-"]
    return subprocess.run(command, input=code, capture_output=True, check=True).stderr.decode()


def test_ptx_in_chunks_assembles(small_chunks):
    (trace,) = compile_formulas(CudaBackend).kernel.make_traces()
    assert "Function properties for chunk" in assemble_ptx(lowering._emit_ptx(str(lowering.lower_trace(trace))))


@pytest.mark.parametrize("task", BUILT_IN_ENVS)
def test_ptx_of_bundled_task_assembles(task, tmp_path):
    options, reports = {} if task == "run" else {"model": "2d"}, []
    if task == "track":
        pose = dict.fromkeys(locomotion.load_model("2d").free_coordinates, 0.0) | {"pelvis_ty": 0.94}
        pd.DataFrame({"time": np.linspace(0, 1, 51), **pose}).to_csv(tmp_path / "standing.csv", index=False)
        options["motion"] = tmp_path / "standing.csv"

    class AssemblingDriver(HostDriver):
        generate_code = staticmethod(lowering.generate_ptx)

        def load_function(self, code):
            reports.append(assemble_ptx(code))

    env = locomotion.make_tensor_env(BUILT_IN_ENVS[task][0], 1, **options)
    env.reset(seed=1)
    program = env.batch.get_step_program(CudaBackend(1, AssemblingDriver()))
    assert len(reports) == len({stage.kernel for stage in program._stages})
    assert all("Compiling entry function 'run' for 'sm_90'" in report for report in reports)


def test_evaluation_on_a_device_gives_the_host_episodes():
    config, seeds = locomotion.load_config("prosthetics-ppo", {"task.model": "2d"}), [1, 2, 3]
    env = TensorEnv(build_policy_env(config, config.task.build_task(), "fast", len(seeds)))
    actor = Actor(len(env.layout), len(env.batch.actions), config.learner.actor)
    expected = run_episodes(actor, env, seeds).episodes
    env.storage = DeviceState(env.batch, HostDriver())
    actual = run_episodes(actor, env, seeds).episodes
    assert [(x.steps, x.fell) for x in actual] == [(x.steps, x.fell) for x in expected]
    np.testing.assert_allclose([x.score for x in actual], [x.score for x in expected], rtol=1e-3)


def test_cuda_table_applies_only_on_a_gpu_and_below_overrides():
    on_cpu, on_gpu = (locomotion.load_config("prosthetics-ppo", {"device": x, "walkers": 7}) for x in ("cpu", "CUDA:1"))
    assert (on_cpu.learner.batch_size, on_gpu.learner.batch_size) == (2048, 8192)
    assert (on_gpu.walkers, on_gpu.learner.clip) == (7, on_cpu.learner.clip)


class SynchronizationGuard(TorchDispatchMode):
    """Raises at an operation that would copy a value or a size from a GPU."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.overloadpacket.__name__
        indices = arguments[1] if name == "index" else ()
        assert name not in ("_local_scalar_dense", "nonzero", "masked_select", "equal"), name
        assert not any(index is not None and index.dtype == torch.bool for index in indices), "a boolean index"
        return function(*arguments, **options or {})


@pytest.mark.parametrize("learner", ["ppo", "shac"])
def test_ptx_iteration_never_reads_a_value_from_the_device(learner, monkeypatch):
    overrides = {"task.model": "2d", "mirror": True, "walkers": 2, "learner": {"name": learner, "horizon": 2}}
    config = locomotion.load_config("prosthetics-record", overrides | {"stages": [], "processing.frame_skip": 2})
    rng = np.random.default_rng(0)
    algorithm = build_algorithm(config, build_training_task(config, config.task.build_task(), rng), rng, 1)
    monkeypatch.setattr(f"locomotion.algorithms.{learner}.find_indices", lambda mask: resample_indices(mask.flatten()))
    algorithm._map = map
    algorithm.actor_optimizer._is_on_host = algorithm.critic_optimizer._is_on_host = False
    with SynchronizationGuard():
        assert algorithm.iterate(is_learning=True).losses


def test_ddpg_iteration_never_reads_a_value_from_the_device(monkeypatch):
    overrides = {"task.model": "2d", "mirror": True, "walkers": 2, "learner.batch_size": 8}
    excitations = {muscle.name: [0.5] * 12 for muscle in locomotion.load_model("2d").muscles}
    config = locomotion.load_config("prosthetics", overrides | {"gait_seed": {"excitations": excitations}})
    rng = np.random.default_rng(0)
    algorithm = build_algorithm(config, build_training_task(config, config.task.build_task(), rng), rng, 1)
    algorithm.iterate(8, 0, imitates=False)
    algorithm._demonstrations.count.clamp_(min=1)
    monkeypatch.setattr("locomotion.algorithms.ddpg.find_indices", resample_indices)
    for part in (algorithm.actor_optimizer, algorithm.critic_optimizer, algorithm.replay):
        part._is_on_host = False
    with SynchronizationGuard():
        assert len(algorithm.iterate(2, 1, imitates=True).losses) == 2


def test_resampled_indices_cover_the_true_entries_evenly():
    assert resample_indices(torch.tensor([0, 1, 0, 0, 1, 1]).bool()).tolist() == [1, 1, 4, 4, 5, 5]
    assert resample_indices(torch.ones(3).bool()).tolist() == [0, 1, 2]
    assert resample_indices(torch.zeros(3).bool()).tolist() == [2, 2, 2]


@pytest.mark.parametrize(("device", "message"), [("cuda:63", "Install a CUDA build"), ("tpu", "expected 'cpu'")])
def test_missing_device_is_rejected(device, message):
    with pytest.raises(InputError, match=message):
        locomotion.make_tensor_env("locomotion/Prosthetics-v0", device=device)


def test_batch_too_large_for_the_device_is_rejected(monkeypatch):
    monkeypatch.setattr(torch, "empty", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(InputError, match=r"out of memory with 65,536 environments\. Use fewer"):
        CudaBackend(65_536, HostDriver()).allocate(100)


def test_description_runs_without_opensim(tmp_path):
    path = locomotion.save_description("2d", tmp_path / "model.json")
    assert locomotion.load_model(path) == locomotion.load_model("2d")
    code = f"""
import sys
sys.modules["opensim"] = None
import gymnasium, locomotion
env = gymnasium.make("locomotion/Prosthetics-v0", model={str(path)!r})
env.reset(seed=1)
print(env.step(env.action_space.low)[1])
"""
    assert 8 < float(subprocess.check_output([sys.executable, "-c", code])) < 9


def test_description_of_another_version_is_read_from_its_source(tmp_path):
    path = locomotion.save_description("2d", tmp_path / "model.json")
    path.write_text(path.read_text().replace('"version":1', '"version":0').replace('"bodies"', '"old"'))
    assert locomotion.load_model(path).bodies == locomotion.load_model("2d").bodies
    path.write_text("{}")
    with pytest.raises(InputError, match="is not a file of save_description"):
        locomotion.load_model(path)
