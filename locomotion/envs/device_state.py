"""Where a tensor environment's fields are stored and stepped: in the batch's own buffer, or on a GPU."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from locomotion.compiler.backend import Array, Backend, Program
from locomotion.compiler.backends.cuda import CudaBackend
from locomotion.compiler.backends.cuda.driver import CudaDriver
from locomotion.engine import ACTIVE
from locomotion.envs.batched_env import BatchedEnv
from locomotion.envs.fields import ACCUMULATORS, OBSERVATION_ROW, Output
from locomotion.envs.resets import Seed
from locomotion.errors import InputError
from locomotion.mdp.user_terms import raise_for_invalid_term


class HostState:
    """Its arrays are NumPy's, whose operations on a small batch take a fraction of the time of torch's."""

    def __init__(self, batch: BatchedEnv) -> None:
        self.batch = batch
        self.backend: Backend = batch.engine.backend
        self.buffer: Array = batch.engine.padded_buffer

    def __getitem__(self, name: str) -> Array:
        return self.buffer[self.batch.engine.field_indices[name], : self.batch.num_envs]

    @property
    def observations(self) -> Tensor:
        return torch.from_numpy(self.batch.observations)

    @staticmethod
    def to_array(tensor: Tensor) -> Array:
        return tensor.numpy()

    def reset(self, seeds: Sequence[Seed], options: Mapping[str, Any]) -> None:
        self.batch.reset(seeds, options)

    def begin_episodes(self, seeds: Sequence[Seed], options: Mapping[str, Any]) -> np.ndarray:
        return self.batch.begin_episodes(seeds, options)

    def prepare_observation(self) -> Program:
        return self.batch.prepare_observation()

    def prepare_step(self, actions: Tensor) -> Program:
        return self.batch.prepare_step(self._validate_actions(actions))

    def step(self, actions: Tensor) -> Array:
        return self.batch.step(self._validate_actions(actions))

    def read_outputs(self, outputs: Array) -> Array:
        return self.batch.read_outputs(outputs)

    def copy_to_host(self) -> None:
        """Bring the batch's own buffer up to date. On the host, it always is."""

    def validate_terms(self) -> None:
        """Raise if a user's term has not been finite. On the host, the step itself raises."""

    def _validate_actions(self, actions: Tensor) -> np.ndarray:
        array = actions.detach().cpu().numpy() if isinstance(actions, Tensor) else actions
        return self.batch.validate_actions(array, self.batch.actions.T.shape)


class DeviceState(HostState):
    """A step never waits for the device. `reset` copies the fields to the batch, which samples the first episodes."""

    def __init__(self, batch: BatchedEnv, driver: CudaDriver) -> None:
        if batch.engine_name != "fast":
            raise InputError(f"a GPU requires engine='fast', not {batch.engine_name!r}")
        if batch.pipeline.trace_errors:
            raise InputError(f"{next(iter(batch.pipeline.trace_errors.values()))}. A GPU needs traceable features")
        self.batch, self.backend = batch, CudaBackend(batch.num_envs, driver)
        self.buffer = self.backend.allocate(len(batch.engine.buffer))
        self._fields = self.buffer[:, : batch.num_envs].copy_(torch.from_numpy(batch.engine.buffer))
        # A CUDA graph reads these at fixed addresses.
        self._observations = self.buffer.new_zeros(len(batch.layout), batch.num_envs).T
        self._invalid_term = self.buffer.new_zeros(batch.num_envs)

    @property
    def observations(self) -> Tensor:
        return self._observations.clone()

    @staticmethod
    def to_array(tensor: Tensor) -> Array:
        return tensor

    def reset(self, seeds: Sequence[Seed], options: Mapping[str, Any]) -> None:
        self.begin_episodes(seeds, options)
        self.read_outputs(self.prepare_observation().run(self.buffer))
        self.validate_terms()

    def begin_episodes(self, seeds: Sequence[Seed], options: Mapping[str, Any]) -> np.ndarray:
        self.copy_to_host()
        mask = self.batch.begin_episodes(seeds, options)
        self._fields.copy_(torch.from_numpy(self.batch.engine.buffer))
        self._invalid_term.zero_()
        return mask

    def prepare_observation(self) -> Program:
        for name in (ACTIVE, ACCUMULATORS[Output.INVALID_TERM]):
            self[name].zero_()
        return self.batch.get_observation_program(self.backend)

    def prepare_step(self, actions: Tensor) -> Program:
        """An action with NaN fails its environment, since an error would need a synchronization."""
        rows = self._fields[self.batch.action_rows].T
        if not isinstance(actions, Tensor) or (actions.shape, actions.device) != (rows.shape, rows.device):
            actual = f"{tuple(actions.shape)} on {actions.device}" if isinstance(actions, Tensor) else type(actions)
            raise InputError(f"actions must be a tensor of shape {tuple(rows.shape)} on {rows.device}, not {actual}")
        rows.copy_(actions.detach())
        return self.batch.get_step_program(self.backend)

    def step(self, actions: Tensor) -> Array:
        return self.read_outputs(self.prepare_step(actions).run(self.buffer))

    def read_outputs(self, outputs: Array) -> Array:
        outputs = outputs[:, : self.batch.num_envs]
        self._observations.copy_(outputs[OBSERVATION_ROW:].T)
        if self.batch.user_term_labels:
            torch.maximum(self._invalid_term, outputs[Output.INVALID_TERM], out=self._invalid_term)
            if not (outputs.is_cuda and torch.cuda.is_current_stream_capturing()):
                self.validate_terms()
        return outputs[:OBSERVATION_ROW]

    def copy_to_host(self) -> None:
        torch.from_numpy(self.batch.engine.buffer).copy_(self._fields)

    def validate_terms(self) -> None:
        if labels := self.batch.user_term_labels:
            raise_for_invalid_term(self._invalid_term.cpu().numpy(), labels)
