"""Advance a batch of simulations, on compiled physics or on real OpenSim."""

from collections.abc import Mapping
from typing import Literal

from locomotion.engine.compiled_engine import CompiledEngine
from locomotion.engine.default_substep import DEFAULT_SUBSTEP_S
from locomotion.engine.interface import ACTIVE, STEP_S, Engine
from locomotion.engine.opensim_engine import OpenSimEngine
from locomotion.engine.opensim_simulation import DEFAULT_ACCURACY
from locomotion.errors import InputError, validate_integer
from locomotion.model import Model

__all__ = [
    "ACTIVE",
    "DEFAULT_ACCURACY",
    "DEFAULT_SUBSTEP_S",
    "STEP_S",
    "CompiledEngine",
    "Engine",
    "EngineName",
    "make_engine",
]

EngineName = Literal["fast", "opensim"]
MAX_NUM_ENVS = {"fast": 262_144, "opensim": 256}


def make_engine(
    name: str,
    model: Model,
    num_envs: int,
    extra_fields: Mapping[str, float] | None = None,
    *,
    substep_s: float | None = None,
    threads: int | None = None,
    accuracy: float = DEFAULT_ACCURACY,
) -> Engine:
    """`substep_s` and `threads` apply to the fast engine, and `accuracy` to OpenSim's integrator."""
    if name not in MAX_NUM_ENVS:
        raise InputError(f"engine must be 'fast' or 'opensim', not {name!r}")
    validate_integer("num_envs", num_envs, 1, MAX_NUM_ENVS[name])
    validate_integer("threads", threads or 0, 0, 1024)
    if name == "opensim":
        return OpenSimEngine(model, int(num_envs), extra_fields or {}, accuracy)
    return CompiledEngine(model, int(num_envs), extra_fields or {}, substep_s, threads)
