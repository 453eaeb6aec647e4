"""The options that adapt a model to a person and a device."""

from pydantic import Field

from locomotion.base_config import BaseConfig
from locomotion.model.anatomy import with_roles
from locomotion.model.description import Model
from locomotion.model.editing import with_ankle_motors, with_foot_spheres
from locomotion.model.joint_limits import with_joint_limits
from locomotion.model.parameters import ModelParameters
from locomotion.model.prosthesis import Prosthesis, with_prosthesis
from locomotion.model.scaling import with_subject


def _is_none(value: object) -> bool:
    return value is None


class ModelOptions(BaseConfig):
    anatomy: dict[str, str | tuple[str, ...]] = Field(default={})
    """The components that have each role, where the model's structure and names do not determine them."""
    height_m: float | None = Field(default=None, exclude_if=_is_none)
    mass_kg: float | None = Field(default=None, exclude_if=_is_none)
    """With `height_m`, the subject that the model is scaled to, before any amputation."""
    prosthesis: Prosthesis | None = Field(default=None, exclude_if=_is_none)
    foot_spheres: bool = False
    """Add standard ground contact to a model that has none."""
    joint_limits: bool | None = Field(default=None, exclude_if=_is_none)
    """Add a stop at the range of each joint angle that has none. A new training run sets it for such a model."""
    ankle_motor_n_m: float | None = Field(default=None, gt=0, le=1000, exclude_if=_is_none)
    """Add a motor of this maximum torque beside a prosthetic ankle's spring. Its default controller is `spline`."""
    settings: ModelParameters = ModelParameters()

    def edit_model(self, model: Model) -> Model:
        """Apply every option but `settings`. Applying them to the result changes nothing."""
        model = with_subject(with_roles(model, self.anatomy), self.height_m, self.mass_kg)
        model = with_foot_spheres(model) if self.foot_spheres else model
        model = with_prosthesis(model, self.prosthesis) if self.prosthesis else model
        model = with_joint_limits(model) if self.joint_limits else model
        return with_ankle_motors(model, self.ankle_motor_n_m) if self.ankle_motor_n_m else model
