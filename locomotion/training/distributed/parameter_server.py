"""The parameter server of asynchronous DDPG, which has one actor and an ensemble of critics.

At each sync it sends a worker the current networks, and adds the parameter deltas that the worker returns. It serves
whichever worker responds first, so a slow or dead worker blocks no other.
"""

import math
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from locomotion.algorithms.agent import get_float_state_tensors
from locomotion.algorithms.algorithm import Algorithm, ReplayState, TrainingStatistics, sample_training_seeds
from locomotion.algorithms.config import DDPGConfig
from locomotion.algorithms.ddpg import make_ddpg_agent
from locomotion.errors import InputError
from locomotion.mdp.task import Task
from locomotion.training.config import Config
from locomotion.training.distributed.pools import LocalPool, RayPool, Remote
from locomotion.training.distributed.worker import Worker, WorkerRequest, WorkerResult, export_components

_POLL_INTERVAL_S = 0.5
_STATE_INTERVAL_S = 5.0
_REPLAY_TIMEOUT_S = 10.0
_MAX_STARTUP_FAILURES = 3


@dataclass
class WorkerHandle:
    remote: Remote
    task: Task
    """The training task that the worker has."""
    startup_failure_count: int
    """The number of consecutive workers at this index that died before their first sync."""
    pending_future: Future[Any] | None = None
    submitted_at_s: float = 0.0
    sync_count: int = 0


class ParameterServer(Algorithm):
    def __init__(self, config: Config, task: Task, observation_size: int, rng: np.random.Generator) -> None:
        """`task` is the training task of the current stage."""
        settings, workers = config.learner, config.workers
        assert workers and isinstance(settings, DDPGConfig)
        self._config, self._settings, self._workers, self._task, self._rng = config, settings, workers, task, rng
        self.agent = make_ddpg_agent(observation_size, len(task.actuators), settings)
        self._pool = RayPool(workers.address, uses_gpus=config.device != "cpu") if workers.address else LocalPool()
        self._worker_state: dict[str, Any] | None = None
        self._restored_replay: dict[int, ReplayState] = {}
        """The buffers of a resumed run, by worker index, until that worker's first sync."""
        self._state_requested_at_s = -math.inf
        self.handles: list[WorkerHandle] = []
        self.replacement_count = 0

    def run_iteration(self, progress: float) -> TrainingStatistics:
        self.handles = self.handles or [self._start_worker(index, 0) for index in range(self._workers.count)]
        for handle in self.handles:
            if handle.pending_future is None:
                handle.pending_future = handle.remote.call("run_iterations", self._build_request(handle, progress))
                handle.submitted_at_s, handle.task = time.monotonic(), self._task
        futures = [handle.pending_future for handle in self.handles if handle.pending_future]
        wait(futures, _POLL_INTERVAL_S, FIRST_COMPLETED)
        statistics = TrainingStatistics()
        for index, (handle, future) in enumerate(zip(self.handles, futures, strict=True)):
            if not future.done():
                if time.monotonic() - handle.submitted_at_s > self._workers.patience_s:
                    self._replace_worker(index, f"no response within patience_s = {self._workers.patience_s:g}")
            elif error := future.exception():
                self._replace_worker(index, repr(error))
            elif isinstance(result := future.result(), InputError):
                raise result
            else:
                statistics += self._merge_result(result)
                handle.pending_future, handle.sync_count = None, handle.sync_count + 1
                self._restored_replay.pop(index, None)
        return statistics

    def set_stage(self, task: Task, config: DDPGConfig) -> None:
        self._task = task

    def state_dict(self) -> dict[str, Any]:
        """One worker's optimizer state represents all, since they differ only by noise."""
        return self._worker_state or {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._worker_state = state or None

    def export_replay_buffers(self) -> dict[int, ReplayState]:
        """Omits a worker that has died or that does not respond within the timeout."""
        futures = {
            handle.remote.call("export_replay_buffers"): index
            for index, handle in enumerate(self.handles)
            if handle.sync_count
        }
        states = dict(self._restored_replay)
        for future in wait(futures, _REPLAY_TIMEOUT_S).done:
            if not future.exception() and (state := future.result().get(0)):
                states[futures[future]] = state
        return states

    def load_replay_buffers(self, states: dict[int, ReplayState]) -> None:
        self._restored_replay = {index: state for index, state in states.items() if index < self._workers.count}

    def close(self) -> None:
        for handle in self.handles:
            handle.remote.kill()
        self._pool.close()

    def _build_request(self, handle: WorkerHandle, progress: float) -> WorkerRequest:
        include_state = time.monotonic() - self._state_requested_at_s > _STATE_INTERVAL_S
        if include_state:
            self._state_requested_at_s = time.monotonic()
        return WorkerRequest(
            components=export_components(self.agent),
            weights_version=self.agent.weights_version,
            progress=progress,
            task=None if handle.task is self._task else self._task,
            iteration_count=self._workers.steps_per_round,
            include_state=include_state,
        )

    def _merge_result(self, result: WorkerResult) -> TrainingStatistics:
        agent, settings = self.agent, self._settings
        # Deltas are invalid if the weights have since been replaced by a load.
        if result.update_count and result.weights_version == agent.weights_version:
            scale = 1 / math.sqrt(self._workers.count)  # the summed steps then have the noise of one learner's
            for tensor, delta in zip(
                get_float_state_tensors(agent.actor, agent.critics), result.parameter_deltas, strict=True
            ):
                tensor.add_(torch.tensor(delta), alpha=scale)
            for name, variance in agent.named_buffers():
                if name.endswith("running_var"):  # several workers can each subtract the same excess
                    variance.clamp_(min=0)
            tau = 1 - (1 - settings.target_share) ** (result.update_count / settings.target_interval)
            torch._foreach_lerp_(get_float_state_tensors(agent.ema_actor), get_float_state_tensors(agent.actor), tau)
            agent.update_count += result.update_count
        if result.state and (result.update_count or not self._worker_state):
            self._worker_state = result.state
        self.finished |= result.finished
        return result.statistics

    def _start_worker(self, index: int, startup_failure_count: int) -> WorkerHandle:
        engines = self._workers.engines or (self._config.engine,)
        engine = engines[index % len(engines)]
        num_envs = self._workers.opensim_walkers if engine == "opensim" else self._config.walkers
        config = self._config.model_copy(
            update={"engine": engine, "walkers": num_envs, "device": self._get_device(index)}
        )
        seed, replay_state = sample_training_seeds(self._rng, 1)[0], self._restored_replay.get(index)
        make_worker = partial(Worker, config, self._task, seed, self._worker_state, replay_state)
        return WorkerHandle(self._pool.start_worker(make_worker), self._task, startup_failure_count)

    def _get_device(self, index: int) -> str:
        """Ray shows each worker only its own GPU. Local workers take this machine's in rotation."""
        device = self._config.device
        if self._workers.address:
            return device.partition(":")[0]
        return f"cuda:{index % torch.cuda.device_count()}" if device == "cuda" else device

    def _replace_worker(self, index: int, cause: str) -> None:
        handle = self.handles[index]
        handle.remote.kill()
        failure_count = 0 if handle.sync_count else handle.startup_failure_count + 1
        if failure_count >= _MAX_STARTUP_FAILURES and not any(other.sync_count for other in self.handles):
            raise InputError(
                f"no worker can start ({cause}). Every node needs this release of locomotion, and a free CPU"
                + " and GPU" * (self._config.device != "cpu")
            )
        self.handles[index] = self._start_worker(index, failure_count)
        self.replacement_count += 1
