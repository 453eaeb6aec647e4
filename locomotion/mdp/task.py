"""A task: a model and lists of terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from locomotion.errors import InputError, format_close_matches, validate_integer
from locomotion.mdp.commands import Command
from locomotion.mdp.controllers import DeviceController
from locomotion.mdp.events import Event, ParameterRanges
from locomotion.mdp.features import Feature
from locomotion.mdp.observations.pipeline import AnyTransform
from locomotion.mdp.reference_gait import STEPS_PER_MINUTE
from locomotion.mdp.rewards import REWARD_TERMS
from locomotion.mdp.signals import TIME
from locomotion.mdp.terminations import Fall, Termination
from locomotion.mdp.user_terms import UserTerm
from locomotion.mdp.walk_command import RAMP
from locomotion.model import Model
from locomotion.model.description import Motor, Muscle
from locomotion.model.signals import Layout, SignalSpec, list_model_signals
from locomotion.physics.physiology import SignalGroup, find_physiological_signals

MAX_STEPS, MIN_REWARD = "env.max_steps", "env.min_reward"


@dataclass(frozen=True, eq=False)
class Task:
    """The terms run on floats, on arrays and traced, so that they compile with the physics."""

    model: Model
    rewards: Mapping[str, float]
    """The objective, whose sum over an episode is the score: signed weights of built-in terms and of `features`."""
    terminations: Sequence[Fall | Termination] = (Fall(),)
    max_steps: int = 1000
    features: Sequence[Feature] = ()
    """Signals of the user's own, which rewards, terminations, controllers and later features can read."""
    commands: Sequence[Command] = ()
    events: Sequence[Event] = ()
    """At a reset, they run in order, before the commands."""
    controllers: Mapping[str, DeviceController] = field(default_factory=dict)
    """By the name of the motor that each drives."""
    official_observation: Sequence[AnyTransform] = ()
    training_rewards: Mapping[str, float] | None = None
    """If given, the environment returns this weighted sum as its reward, not the objective."""
    min_training_reward: float = 0.0
    """Training rewards are clipped to this, so that terminating early cannot pay."""
    steps_per_minute: float = STEPS_PER_MINUTE
    """The cadence of the reward terms that follow a clock."""
    cost_speed_m_per_s: float | None = None
    """Above this commanded speed, the training reward's costs are divided by the square of the speeds' ratio."""
    has_stiff_initial_state: bool = False
    """Whether the muscle fibers start at their default lengths, far from equilibrium."""

    def __post_init__(self) -> None:
        terminations = [x if isinstance(x, Fall) else Termination.from_function(x) for x in self.terminations]
        controllers = {
            motor: DeviceController.from_function(controller).attach(self.model, motor)
            for motor, controller in self.controllers.items()
        }
        object.__setattr__(self, "features", tuple(map(Feature.from_function, self.features)))
        object.__setattr__(self, "terminations", tuple(terminations))
        object.__setattr__(self, "controllers", controllers)
        validate_integer("max_steps", self.max_steps, 1, 1_000_000)
        if not self.actuators:
            raise InputError(f"the controllers drive every actuator of {self.model.name}, so there is no action")
        self._validate_user_terms()
        self._validate_rewards()

    @cached_property
    def layout(self) -> Layout:
        """The signals of the model and of the commands."""
        command_specs = (spec for command in self.commands for spec in command.get_specs())
        return Layout([*list_model_signals(self.model), *command_specs])

    @cached_property
    def actuators(self) -> list[Muscle | Motor]:
        """The actuators that an action drives, in its order."""
        return [actuator for actuator in self.model.actuators if actuator.name not in self.controllers]

    @cached_property
    def user_terms(self) -> list[UserTerm]:
        terminations = [term for term in self.terminations if isinstance(term, Termination)]
        return [*self.features, *terminations, *self.controllers.values()]

    @cached_property
    def parameter_ranges(self) -> ParameterRanges:
        ranges = {parameter.name: parameter.range for parameter in self.model.parameters if parameter.range}
        for controller in self.controllers.values():
            ranges |= {name: (value, value) for name, value in controller.parameter_fields.items()}
        return ParameterRanges(ranges)

    @cached_property
    def all_events(self) -> list[Event]:
        return [*self.events, *self.commands, self.parameter_ranges]

    @cached_property
    def fields(self) -> dict[str, float]:
        """The fields that the terms add or set, with their values at a reset."""
        fields = self.model.get_default_state(equilibrated=False) if self.has_stiff_initial_state else {}
        for name in sorted(REWARD_TERMS.keys() & {*self.rewards, *(self.training_rewards or ())}):
            fields |= dict.fromkeys(REWARD_TERMS[name].state_fields, 0.0)
        for event in self.all_events:
            fields |= event.get_fields(self.model)
        for term in self.user_terms:
            fields |= term.state_fields
        for controller in self.controllers.values():
            fields |= controller.parameter_fields
        return fields

    @cached_property
    def weight_fields(self) -> dict[str, float]:
        """The training reward's weights, by the name of their fields."""
        return {f"reward_weight.{name}": weight for name, weight in (self.training_rewards or {}).items()}

    @cached_property
    def constant_fields(self) -> dict[str, float]:
        """What a curriculum's stages change. As fields, they leave the code of the large kernels the same."""
        return self.weight_fields | {MAX_STEPS: self.max_steps, MIN_REWARD: self.min_training_reward}

    @cached_property
    def commands_by_signal(self) -> dict[str, Command]:
        return {spec.name: command for command in self.commands for spec in command.get_specs()}

    @cached_property
    def features_by_signal(self) -> dict[str, Feature]:
        return {name: feature for feature in self.features for name in feature.names}

    @cached_property
    def physiological_signals(self) -> dict[str, tuple[SignalSpec, SignalGroup]]:
        """They are not in `layout`, since a policy's controller cannot compute them from a state dictionary."""
        return find_physiological_signals(self.model)

    @cached_property
    def signal_names(self) -> list[str]:
        excitations = (f"{actuator.name}.excitation" for actuator in self.model.actuators)
        return [*self.layout.names, TIME, *excitations, *self.physiological_signals, *self.features_by_signal]

    def get_readable_names(self, term: UserTerm) -> set[str]:
        """Return the signals that a user's term can read. A feature can read only earlier features."""
        names = self.signal_names
        if isinstance(term, Feature):
            names = names[: names.index(term.names[0])]
        return {*names, *(term.device_signal_names if isinstance(term, DeviceController) else ())}

    def _validate_user_terms(self) -> None:
        for index, feature in enumerate(self.features):
            earlier_names = (name for other in self.features[:index] for name in other.names)
            feature.validate_names(
                [*self.layout.names, *self.physiological_signals, TIME, *REWARD_TERMS, *earlier_names]
            )
        labels: dict[str, str] = {}
        for term in self.user_terms:
            if not isinstance(term, DeviceController):
                if term.name in labels:
                    raise InputError(f"{term.label} has the same name as {labels[term.name]}")
                labels[term.name] = term.label
            if error := term.find_trace_error(self.get_readable_names(term)):
                raise InputError(f"{error}. Rewards, terminations and controllers must be traceable")
        for motor, controller in self.controllers.items():
            used_names = {*self.signal_names, *self.model.get_default_state(), f"{motor}.action"}
            if clashes := controller.parameter_fields.keys() & used_names:
                raise InputError(f"{controller.label} has a parameter named {min(clashes)}, but that name is taken")

    def _validate_rewards(self) -> None:
        if self.cost_speed_m_per_s and f"{RAMP}.x" not in self.fields:
            raise InputError(f"cost_speed_m_per_s reads {RAMP}, which this task lacks")
        if "score" in self.rewards:
            raise InputError("a task's rewards define its score, so they cannot include the term 'score'")
        for name in (*self.rewards, *(self.training_rewards or ())):
            if term := REWARD_TERMS.get(name):
                if term.required_name and term.required_name not in (*self.signal_names, *self.fields):
                    raise InputError(f"the reward term {name} reads {term.required_name}, which this task lacks")
            elif name not in self.features_by_signal:
                raise InputError(
                    f"the reward weighs {name!r}, which is neither a built-in term nor one of `features`; the nearest "
                    f"are {format_close_matches(name, [*REWARD_TERMS, *self.features_by_signal])}. Files hold no code, "
                    f"so for a feature pass features=[{name}], or on the command line --features FILE.py"
                )
