"""Follow a measured motion with a model's muscles."""

from pathlib import Path
from typing import Literal, Self

import numpy as np

from locomotion.errors import InputError
from locomotion.mdp import Fall, Task
from locomotion.mdp.initial_states import States
from locomotion.mdp.motion_command import MotionCommand, list_tracked_coordinates
from locomotion.model import Model
from locomotion.model.editing import with_bounded_motors, with_missing_motors
from locomotion.tasks.config import TaskConfig
from locomotion.tasks.reference_motion import ReferenceMotion, compute_initial_states, read_reference_motion

_REWARDS = {"alive": 10.0, "tracking_error": -4.0, "velocity_error_squared": -2.0, "effort": -4.0}


class TrackConfig(TaskConfig):
    name: Literal["track"] = "track"
    model: str = "3d"
    motion: str | ReferenceMotion | None = None
    """The path of a table of coordinates. A policy file has the prepared motion instead."""
    foot_spheres: bool = True

    def prepare_model(self, model: Model | None = None) -> Model:
        return super().prepare_model(with_missing_motors(with_bounded_motors(self.load_model(model))))

    def list_terms(self, model: Model) -> Task:
        targets = self._load_motion(model).compute_targets(model)
        command = MotionCommand(model, targets, compute_initial_states(model, targets))
        return Task(model, _REWARDS, [Fall()], command.step_count, commands=[command])

    def with_absolute_paths(self) -> Self:
        config = super().with_absolute_paths()
        motion = str(Path(self.motion).absolute()) if isinstance(self.motion, str) else self.motion
        return config.model_copy(update={"motion": motion})

    def with_embedded_inputs(self, task: Task) -> Self:
        if not isinstance(self.motion, str):
            return self
        (command,) = (command for command in task.commands if isinstance(command, MotionCommand))
        positions = {name: command.targets[f"{name}.pos"].tolist() for name in task.model.free_coordinates}
        return self.model_copy(update={"motion": ReferenceMotion(name=Path(self.motion).name, positions=positions)})

    def compute_errors_deg(self, model: Model, states: States, steps: np.ndarray) -> dict[str, float]:
        """Return each angle's RMSE from the motion, for `states` at these 10 ms steps."""
        targets = self._load_motion(model).compute_targets(model)
        angles = [f"{name}.pos" for name in list_tracked_coordinates(model) if model.coordinates[name].rotational]
        errors_rad = {name: targets[name].take(steps, mode="clip") - states[name] for name in angles}
        return {name.removesuffix(".pos"): float(np.degrees(np.sqrt(np.mean(x**2)))) for name, x in errors_rad.items()}

    def _load_motion(self, model: Model) -> ReferenceMotion:
        if self.motion is None:
            raise InputError("the track task needs a motion: set task.motion to a table of coordinates, such as a .mot")
        return read_reference_motion(Path(self.motion), model) if isinstance(self.motion, str) else self.motion
