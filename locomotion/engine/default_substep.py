"""Select a model's default substep, by comparing short simulations with finer ones."""

from collections.abc import Callable

import numpy as np

from locomotion.compiler.cache import load_or_create
from locomotion.engine.interface import Engine
from locomotion.engine.validation import compute_model_key, get_substep_limit_s
from locomotion.model.description import Model

DEFAULT_SUBSTEP_S = 0.001
"""The longest default, which the bundled models have."""
_HALVING_COUNT, _ENV_COUNT, _STEP_COUNT = 5, 16, 10
_MAX_ERROR_RAD = 0.02
_MAX_SPEED_RAD_PER_S = 100.0  # a motor spins a forearm without limits or damping up until any integrator fails
type EngineFactory = Callable[[int, float], Engine]
"""Takes the number of environments and the substep."""


def select_substep_s(model: Model, make_engine: EngineFactory) -> float:
    """Halve the substep until it is stable, and accurate over 0.1 s of random excitations."""
    candidates_s = [DEFAULT_SUBSTEP_S / 2**power for power in range(_HALVING_COUNT + 1)]
    stable_s = [x for x in candidates_s if x <= get_substep_limit_s(model)]
    if len(stable_s) <= 1:
        return candidates_s[-1]  # the engine rejects it if it is unstable too

    def search() -> bytes:
        expected = _simulate(make_engine(_ENV_COUNT, candidates_s[-1] / 2))
        for substep_s in stable_s[:-1]:
            errors_rad = abs(_simulate(make_engine(_ENV_COUNT, substep_s)) - expected)
            if not (errors_rad > _MAX_ERROR_RAD).any():
                return repr(substep_s).encode()
        return repr(stable_s[-1]).encode()

    return float(load_or_create(f"substep-{compute_model_key(model)}", search))


def _simulate(engine: Engine) -> np.ndarray:
    """Return positions of shape (steps, coordinates, num_envs). They are NaN once a joint is implausibly fast."""
    model, rng, positions = engine.model, np.random.default_rng(0), []
    ranges = np.reshape([actuator.control_range for actuator in model.actuators], (-1, 2, 1)).clip(-1, 1)
    for _ in range(_STEP_COUNT):
        controls = rng.uniform(ranges[:, 0], ranges[:, 1], engine.excitations.shape)
        engine.excitations[:] = controls * np.linspace(0.1, 1, _ENV_COUNT)
        engine.integrate()
        speeds = np.reshape([engine[f"{name}.vel"] for name in model.free_coordinates], (-1, _ENV_COUNT))
        engine.active[:] *= (abs(speeds) < _MAX_SPEED_RAD_PER_S).all(axis=0)
        positions.append(np.where(engine.active > 0, engine.state[: len(speeds)], np.nan))
    return np.array(positions)
