"""The torch interface to the batched environment, with optional gradients."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from locomotion.compiler.backend import Array, Program
from locomotion.compiler.backends.cuda.driver import get_driver, get_torch_device
from locomotion.envs.batched_env import BatchedEnv
from locomotion.envs.builder import build_env
from locomotion.envs.device_state import DeviceState, HostState
from locomotion.envs.fields import FAILED, OBSERVATION_ROW, Output
from locomotion.envs.gymnasium_env import make_observation_space
from locomotion.envs.resets import expand_seeds, parse_parameters
from locomotion.errors import InputError
from locomotion.mdp.actions import ACTION_OVERRIDDEN
from locomotion.mdp.events import ParameterRanges
from locomotion.model.parameters import flatten_parameters

type Info = dict[str, Tensor]


class TensorEnv:
    """Tensors have the environments on their first axis. Those that it returns are views of the step's own outputs.

    An environment whose episode has ended is reset by the next step, which ignores its action.
    """

    def __init__(self, batch: BatchedEnv, device: str | torch.device = "cpu") -> None:
        self.batch, self.layout, self.num_envs = batch, batch.layout, batch.num_envs
        self.device = get_torch_device(device)
        self.storage = HostState(batch) if self.device.type == "cpu" else DeviceState(batch, get_driver(self.device))
        self.single_observation_space = make_observation_space(batch.layout)
        self.single_action_space = gymnasium.spaces.Box(*batch.action.bounds, dtype=np.float32)
        self.state = torch.empty(0)
        """If differentiable, the latest state, of shape (num_envs, fields). Gradients pass between steps through it."""
        self._parameters: dict[str, Any] = {}

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Tensor, Info]:
        """Take the same seeds and options as the vector environment. Tensors in `settings` keep their gradients."""
        storage, options = self.storage, dict(options or {})
        settings = flatten_parameters(options.get("settings", {}))
        options = {name: _to_numpy(value) for name, value in options.items()}
        if "settings" in options:
            options["settings"] = {name: _to_numpy(value) for name, value in settings.items()}
        seeds = expand_seeds(seed, self.num_envs)
        self._write_parameters()
        if not self.batch.differentiable:
            storage.reset(seeds, options)
            return storage.observations, {}
        is_reset = storage.begin_episodes(seeds, options)
        mask, previous, self.state = torch.tensor(is_reset, device=self.device)[:, None], self.state, self._copy_state()
        if not is_reset.all():
            self.state = torch.where(mask, self.state, previous)
        self._attach_gradients(self._list_parameter_fields() | settings, mask)
        return self._run_differentiably(storage.prepare_observation(), None)[0], {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Info]:
        """Return observations, rewards, terminated, truncated and info.

        `info` has the step's `score` by the task's objective, and the `frame_count` of 10 ms steps that were simulated.
        With initial actions, it also has the applied `action` and `action_overridden`.
        """
        batch, storage = self.batch, self.storage
        if batch.differentiable:
            observations, rewards, scores, outputs = self._run_differentiably(storage.prepare_step(actions), actions)
        else:
            outputs, observations = storage.step(actions), storage.observations
            rewards, scores = _to_float_tensor(outputs[Output.REWARD]), _to_float_tensor(outputs[Output.SCORE])
        info = {"score": scores, "frame_count": _to_float_tensor(outputs[Output.FRAME_COUNT])}
        info["failed"] = _to_tensor(storage[FAILED] > 0)
        if batch.action.initial_actions:
            info["action"] = _to_float_tensor(storage.buffer[batch.action_rows, : self.num_envs].T * 1)
            info["action_overridden"] = _to_tensor((storage[ACTION_OVERRIDDEN] > 0) & (outputs[Output.FRAME_COUNT] > 0))
        terminated, truncated = (_to_tensor(outputs[row] > 0) for row in (Output.TERMINATED, Output.TRUNCATED))
        return observations, rewards, terminated, truncated, info

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Set parameters of the model or of device controllers for all episodes, as scalars or per environment.

        Gradients reach a tensor that requires them. Its current value is read now, and at each `reset` and `detach`.
        """
        parameters = flatten_parameters(parameters)
        parse_parameters(self.batch.task, {name: _to_numpy(value) for name, value in parameters.items()}, self.num_envs)
        if sampled := [name for name in parameters if name not in self.batch.task.parameter_ranges.ranges]:
            raise InputError(f"the task samples {sampled[0]}; to set it, name it in `settings` when you make the task")
        self._parameters |= parameters
        self._write_parameters()
        if self.state.numel():
            self._attach_gradients(self._list_parameter_fields())

    def detach(self) -> Tensor:
        """Stop gradients from flowing to earlier steps, and return the current observations."""
        self._write_parameters()
        if self.batch.differentiable:
            self.state = self._copy_state()
            self._attach_gradients(self._list_parameter_fields())
        return self.storage.observations

    def close(self) -> None:
        """It holds nothing but memory."""

    def _list_parameter_fields(self) -> dict[str, Any]:
        parameters = self._parameters.items()
        return {field: value for name, value in parameters for field in (name, *ParameterRanges.get_bound_names(name))}

    def _write_parameters(self) -> None:
        arrays = {name: _to_numpy(value) for name, value in self._parameters.items()}
        for name, values in parse_parameters(self.batch.task, arrays, self.num_envs).items():
            for field in (name, *ParameterRanges.get_bound_names(name)):
                _to_tensor(self.storage[field])[:] = torch.tensor(values)

    def _attach_gradients(self, fields: Mapping[str, Any], mask: Tensor | None = None) -> None:
        """Make these fields of `state` functions of the given values, in the masked environments."""
        if fields:
            indices = torch.tensor([self.batch.engine.field_indices[name] for name in fields], device=self.device)
            columns = [torch.as_tensor(value).to(self.state).expand(self.num_envs) for value in fields.values()]
            attached = self.state.index_copy(1, indices, torch.stack(columns, 1))
            self.state = attached if mask is None else torch.where(mask, attached, self.state)

    def _copy_state(self) -> Tensor:
        return _to_tensor(self.storage.buffer[:, : self.num_envs] * 1).T

    def _run_differentiably(self, program: Program, actions: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Array]:
        storage = self.storage
        tape = storage.backend.allocate(program.tape_row_count)
        padded_outputs = program.run(storage.buffer, tape)
        outputs = storage.read_outputs(padded_outputs)
        self.state, *tensors = _ProgramFunction.apply(self.state, actions, (storage, program, tape, padded_outputs))
        return tensors[0], tensors[1], tensors[2], outputs


class _ProgramFunction(torch.autograd.Function):
    """Connects a program that has just run to autograd: (state, actions) to (state, observations, rewards, scores)."""

    @staticmethod
    def forward(context: Any, state: Tensor, actions: Tensor | None, run: Any) -> tuple[Tensor, ...]:
        storage, context.program, tape, outputs = run
        batch, num_envs = storage.batch, storage.batch.num_envs
        next_state = storage.backend.allocate(len(storage.buffer))
        next_state[:] = storage.buffer
        context.backend, context.output_row_count, context.to_array = storage.backend, len(outputs), storage.to_array
        context.action_rows = None if actions is None else batch.action_rows
        context.failed_row = batch.engine.field_indices[FAILED]
        context.set_materialize_grads(False)
        context.save_for_backward(_to_tensor(next_state), _to_tensor(tape))  # freed after the backward pass
        rows = (next_state[:, :num_envs].T, outputs[OBSERVATION_ROW:, :num_envs].T)
        return tuple(map(_to_tensor, (*rows, *(outputs[row, :num_envs] * 1 for row in (Output.REWARD, Output.SCORE)))))

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        backend, num_envs = context.backend, context.backend.num_envs
        next_state, tape = map(context.to_array, context.saved_tensors)
        state, state_gradients = backend.allocate(len(next_state)), backend.allocate(len(next_state))
        output_gradients = backend.allocate(context.output_row_count)
        state[:], state_gradients[:], output_gradients[:] = next_state, 0, 0
        targets = (output_gradients[OBSERVATION_ROW:], output_gradients[Output.REWARD], output_gradients[Output.SCORE])
        for target, gradient in zip((state_gradients, *targets), gradients, strict=True):
            if gradient is not None:
                target[..., :num_envs] = context.to_array(gradient.t())
        context.program.run_backward(state, tape, state_gradients, output_gradients)
        result = state_gradients[:, :num_envs]
        result[:, next_state[context.failed_row, :num_envs] > 0] = 0  # a failed step has NaN in its derivatives
        action_gradients = None
        if context.action_rows:
            action_gradients = _to_tensor(result[context.action_rows].T * 1)
            result[context.action_rows] = 0  # the actions overwrote these fields
        return _to_tensor(result.T), action_gradients if context.needs_input_grad[1] else None, None


def _to_numpy(value: Any) -> Any:
    return value.detach().cpu().numpy() if isinstance(value, Tensor) else value


def _to_tensor(array: Array) -> Tensor:
    return array if isinstance(array, Tensor) else torch.from_numpy(array)


def _to_float_tensor(array: Array) -> Tensor:
    return array if isinstance(array, Tensor) else torch.from_numpy(array.astype(np.float32, copy=False))


def make_tensor_env(
    env_id: str, num_envs: int = 1, *, device: str | torch.device = "cpu", differentiable: bool = False, **options: Any
) -> TensorEnv:
    """Make a batch that takes and returns torch tensors on `device`. `options` are those of `gymnasium.make_vec`.

    With `differentiable`, observations and rewards have gradients for earlier actions and for `set_parameters`.
    """
    device, spec = get_torch_device(device), gymnasium.registry.get(env_id)
    if spec is None or not str(spec.vector_entry_point).startswith("locomotion."):
        known = [name for name, x in gymnasium.registry.items() if str(x.vector_entry_point).startswith("locomotion.")]
        raise InputError(f"env_id = {env_id!r}: expected one of {', '.join(known)}")
    return TensorEnv(build_env(**{**spec.kwargs, **options}, num_envs=num_envs, differentiable=differentiable), device)
