"""What a design varies, within which ranges, and for which objective."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from locomotion.algorithms.config import SHACConfig
from locomotion.errors import InputError
from locomotion.mdp.task import Task
from locomotion.mdp.user_terms import UserTerm
from locomotion.model.anatomy import find_ankle_springs
from locomotion.model.legs import find_prosthesis
from locomotion.model.parameters import MASS, SPRING_PARAMETERS, flatten_parameters, validate_parameter_range
from locomotion.model.read import parse_model
from locomotion.policy.policy import Policy
from locomotion.tasks import AnyTaskConfig
from locomotion.tasks.training_task import validate_training_task
from locomotion.training.config import Config
from locomotion.training.config_file import load_config, normalize_overrides

type Ranges = dict[str, tuple[float, float]]
_BASE_CONFIG = "walk-prosthetic"
_DEFAULT_SPEED_M_PER_S, _JOINT_LOADS_WEIGHT = 1.25, 0.02
_DEFAULT_RANGES = {"ankle_stiffness": (100.0, 800.0), "ankle_damping": (0.5, 20.0), "ankle_rest_angle": (-0.15, 0.15)}
_FINE_TUNING = {"learner.actor_rate": 2e-4, "learner.noise": 0.1, "learner.final_rate_share": 0.1}


@dataclass(frozen=True)
class DesignProblem:
    policy: Policy
    """The policy to start from, on the design's task with the original device."""
    config: Config
    """How each training runs. Its task samples the model's parameters from `ranges`, so that a policy observes them."""
    ranges: Ranges
    original_values: dict[str, float]

    def build_task(self) -> Task:
        source = self.policy.model_source
        return self.config.task.build_task(parse_model(self.config.task.model, source) if source else None)

    def make_task_config(self, values: Mapping[str, float]) -> AnyTaskConfig:
        """Return the config of the task whose device has these values."""
        policy, controllers = replace(self.policy, task_config=self.config.task), self.build_task().controllers
        overrides: dict[str, Any] = {}
        for name, value in values.items():
            if (motor := name.rpartition(".")[0]) in controllers:
                overrides[f"controllers.{motor}.name"] = controllers[motor].name
                overrides[f"controllers.{motor}.parameters.{name.rpartition('.')[2]}"] = value
            else:
                overrides[f"settings.{name}"] = (value, value)
        return policy.override_task_config(overrides)


def define_problem(
    policy: Policy,
    names: Sequence[str],
    ranges: Mapping[str, Sequence[float]],
    overrides: Mapping[str, Any],
    terms: Sequence[UserTerm] = (),
) -> DesignProblem:
    _validate_policy(policy)
    overrides = normalize_overrides(overrides)
    task_overrides = {key.removeprefix("task."): overrides.pop(key) for key in list(overrides) if key[:5] == "task."}
    trained_ranges = {
        name: x for name, x in flatten_parameters(dict(policy.task_config.settings)).items() if isinstance(x, tuple)
    }
    policy = _fix_person(policy, task_overrides, terms)
    values = _list_parameter_values(policy.build_task())
    default_ranges = {name: _get_default_range(name, value) for name, value in values.items()}
    default_ranges |= {name: x for name, x in trained_ranges.items() if name in values and x[0] < x[1]}
    names = [_resolve_name(name, default_ranges) for name in names]
    if not names or len(set(names)) < len(names):
        raise InputError(f"optimize = {names}: expected distinct parameters, from {_format_ranges(default_ranges)}")
    given = {_resolve_name(name, default_ranges): _parse_range(name, x) for name, x in ranges.items()}
    if unused := given.keys() - set(names):
        raise InputError(f"ranges has {min(unused)}, which is not among the parameters to optimize")
    selected = {name: given.get(name, default_ranges[name]) for name in names}
    settings = {f"settings.{name}": value_range for name, value_range in selected.items() if "." not in name}
    config = _make_config(policy, policy.override_task_config(settings), overrides).with_features(terms)
    problem = DesignProblem(policy, config, selected, {name: values[name] for name in names})
    validate_training_task(problem.build_task(), config.practice, config.user_terms)
    return problem


def _validate_policy(policy: Policy) -> None:
    if policy.task_config.name not in ("walk", "prosthetics"):
        raise InputError(f"design needs a policy for the walk or the prosthetics task, not {policy.task_config.name}")
    if policy.actor.head != "tanh" or policy.actor.config.batch_norm != "none":
        raise InputError(
            "design continues a policy with SHAC, so it needs one that SHAC trained, or DDPG without batch "
            f"normalization in its actor. The bundled {_BASE_CONFIG} is one"
        )


def _fix_person(policy: Policy, overrides: Mapping[str, Any], terms: Sequence[UserTerm]) -> Policy:
    """Return the policy on a task with one speed, and with one value of each setting, which it still observes."""
    if policy.task_config.name == "walk" and not policy.task_config.speed_m_per_s:  # type: ignore[union-attr]
        low, high = policy.task_config.speed_range_m_per_s  # type: ignore[union-attr]
        overrides = {"speed_m_per_s": min(max(_DEFAULT_SPEED_M_PER_S, low), high), **overrides}
    observed = {parameter.name for parameter in policy.build_task().model.parameters if parameter.observed}
    policy, fixed = replace(policy, task_config=policy.override_task_config(overrides).with_definitions(terms)), {}
    for parameter in policy.build_task().model.parameters:
        if parameter.range and parameter.name in observed and "." not in parameter.name:
            fixed[f"settings.{parameter.name}"] = (
                min(max(parameter.default, parameter.range[0]), parameter.range[1]),
            ) * 2
    return replace(policy, task_config=policy.override_task_config(fixed))


def _list_parameter_values(task: Task) -> dict[str, float]:
    """Return the current value of each parameter of the prosthesis and of the device controllers."""
    model, values = task.model, dict[str, float]()
    for spring in find_ankle_springs(model)[:1]:
        values |= {name: getattr(spring, field) for name, (field, _) in SPRING_PARAMETERS.items()}
    if bodies := find_prosthesis(model):
        values[MASS] = sum(model.body_by_name[name].mass_kg for name in bodies)
    for controller in task.controllers.values():
        values |= controller.parameter_fields
    return values | {name: low for name, (low, _) in task.parameter_ranges.ranges.items() if name in values}


def _get_default_range(name: str, value: float) -> tuple[float, float]:
    half_width = abs(value) / 2 or 0.5
    low, high = _DEFAULT_RANGES.get(name, (value - half_width, value + half_width))
    return min(low, value), max(high, value)


def _resolve_name(name: str, ranges: Ranges) -> str:
    """A controller's parameter needs its motor's name only if two motors have it."""
    matches = [known for known in ranges if name.strip().lower() in (known.lower(), known.lower().rpartition(".")[2])]
    if len(matches) != 1:
        problem = "names several parameters" if matches else "is not a design parameter of this policy's device"
        raise InputError(f"{name!r} {problem}; it has: {_format_ranges(ranges) or 'none'}")
    return matches[0]


def _format_ranges(ranges: Ranges) -> str:
    return ", ".join(f"{name} ({low:g} to {high:g})" for name, (low, high) in ranges.items())


def _parse_range(name: str, bounds: Any) -> tuple[float, float]:
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"ranges[{name!r}] = {bounds!r}: expected two numbers, with min < max")
    if name in (*SPRING_PARAMETERS, MASS):
        validate_parameter_range(name, low, high)
    return low, high


def _make_config(policy: Policy, task_config: AnyTaskConfig, overrides: Mapping[str, Any]) -> Config:
    """Continue with the costs and the learner of the last stage of the bundled config."""
    base = load_config(_BASE_CONFIG)
    base = base.at_stage(len(base.stages))
    assert isinstance(base.learner, SHACConfig)
    learner = base.learner.model_dump() | {"actor": policy.actor.config.model_dump()}
    updates = {"task": task_config, "processing": policy.processing, "stages": ()}
    config = base.model_copy(update=updates | {"learner": SHACConfig.parse(learner, "the policy's network")})
    changes: dict[str, Any] = {**_FINE_TUNING, "practice.target_speeds_m_per_s": None}
    changes["practice.reward.joint_loads"] = _JOINT_LOADS_WEIGHT
    if task_config.name == "prosthetics":
        changes |= {"practice.reward.stride_velocity_error": 0.0, "practice.reward.velocity_error": 1.5}
        changes |= {"practice.reward.velocity_error_squared": 3.0}
    return load_config(config, changes | dict(overrides))
