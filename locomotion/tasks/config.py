"""The options that every task takes."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator

from locomotion.errors import InputError
from locomotion.mdp.ankle_controllers import BUNDLED_CONTROLLERS, spline
from locomotion.mdp.controllers import DeviceController
from locomotion.mdp.task import Task
from locomotion.mdp.terminations import Termination
from locomotion.mdp.user_terms import UserTerm, require_definitions, resolve_terms
from locomotion.model import Model, load_model
from locomotion.model.anatomy import with_roles
from locomotion.model.editing import list_ankle_motors
from locomotion.model.floor import place_on_floor
from locomotion.model.opensim_io import BUNDLED
from locomotion.model.options import ModelOptions


class TaskConfig(ModelOptions):
    model: str
    """A bundled model's name, or the path of an `.osim` file."""
    terminations: tuple[Termination, ...] = Field(default=(), exclude_if=lambda terms: not terms)
    """The user's conditions that also end an episode."""
    controllers: dict[str, DeviceController] = Field(default={}, exclude_if=lambda terms: not terms)
    """Device controllers by the name of the motor that each drives. An action has no value for these motors."""

    @field_validator("terminations", mode="before")
    @classmethod
    def _accept_termination_functions(cls, values: Any) -> Any:
        if not isinstance(values, list | tuple):
            return values
        return [Termination.from_function(value) if callable(value) else value for value in values]

    @field_validator("controllers", mode="before")
    @classmethod
    def _accept_controller_functions(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        return {motor: DeviceController.from_function(x) if callable(x) else x for motor, x in values.items()}

    @property
    def user_terms(self) -> list[UserTerm]:
        return [*self.terminations, *self.controllers.values()]

    def with_definitions(self, terms: Iterable[UserTerm]) -> Self:
        """Return a copy in which the terminations and controllers that it names have their functions."""
        terms = list(terms)
        controllers = dict(zip(self.controllers, resolve_terms(self.controllers.values(), terms), strict=True))
        return self.model_copy(
            update={"terminations": resolve_terms(self.terminations, terms), "controllers": controllers}
        )

    def with_user_terms(self, terms: Sequence[UserTerm]) -> Self:
        """Resolve the terms that it names, and add the other terminations. A controller must have a motor."""
        config = self.with_definitions(terms)
        new_terms = [term for term in terms if term.name not in {other.name for other in config.user_terms}]
        for term in new_terms:
            if isinstance(term, DeviceController):
                raise InputError(f"{term.label} drives no motor: assign it with the option controllers.<motor>")
        terminations = [term for term in new_terms if isinstance(term, Termination)]
        return config.model_copy(update={"terminations": (*config.terminations, *terminations)})

    def with_absolute_paths(self) -> Self:
        """Return a copy that does not depend on the working directory."""
        is_bundled = self.model.lower() in BUNDLED
        return self if is_bundled else self.model_copy(update={"model": str(Path(self.model).absolute())})

    def with_embedded_inputs(self, task: Task) -> Self:
        """Return a copy for a policy or a gait, which needs no file other than the model's."""
        return self

    def load_model(self, model: Model | None = None) -> Model:
        return with_roles(model or load_model(self.model), self.anatomy)

    def prepare_model(self, model: Model | None = None) -> Model:
        """Return the model as the task simulates it. This needs none of the user's functions."""
        model = self.edit_model(self.load_model(model))
        if not model.actuators:
            raise InputError(f"the model {model.name} has no muscle or other actuator, so it has no action")
        if not model.has_ground_contact:
            raise InputError(
                f"the model {model.name} has no ground contact, and would fall through the floor. "
                "Set foot_spheres to true, which adds standard spheres to its feet"
            )
        return self.settings.apply(place_on_floor(model))

    def build_task(self, model: Model | None = None) -> Task:
        controllers = {
            motor: controller if controller.is_defined else resolve_terms([controller], BUNDLED_CONTROLLERS)[0]
            for motor, controller in self.controllers.items()
        }
        require_definitions([*self.terminations, *controllers.values()])
        task = self.list_terms(self.prepare_model(model))
        if self.ankle_motor_n_m:
            controllers = dict.fromkeys(list_ankle_motors(task.model), spline) | controllers
        if not (controllers or self.terminations):
            return task
        terminations = (*task.terminations, *self.terminations)
        return replace(task, terminations=terminations, controllers={**task.controllers, **controllers})

    def validate_override(self, overridden: Self) -> None:
        """Raise if a policy that was trained with these options cannot run with the overridden ones."""

    @abstractmethod
    def list_terms(self, model: Model) -> Task:
        """Return the task on a prepared model."""
