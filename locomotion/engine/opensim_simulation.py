"""One model instance in OpenSim, synchronized with named state fields."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from locomotion.engine.interface import STEP_S
from locomotion.engine.opensim_signals import OpenSimSignals
from locomotion.errors import InputError
from locomotion.model.components import ComponentIndex
from locomotion.model.description import CLOCK, Model, Obstacles
from locomotion.model.editing import apply_parameters
from locomotion.model.opensim_io import make_load_error, open_in_opensim, opensim
from locomotion.model.signals import list_model_signals

DEFAULT_ACCURACY = 5e-5
"""The integrator accuracy that osim-rl uses."""
MAX_INTEGRATOR_STEPS = 10_000
"""Per step, at the default accuracy. Walking needs tens of them, and random actions need hundreds."""


class Simulation:
    """One environment in OpenSim. Each call takes its state, excitations and parameters, by field name."""

    def __init__(self, description: Model, accuracy: float) -> None:
        if description.skipped_components:
            raise InputError(
                f"OpenSim does not load these components of {description.name}: "
                f"{', '.join(description.skipped_components)}. Remove them, or replace them with built-in ones"
            )
        self._description, self._accuracy = description, accuracy
        self._layout = {spec.name: spec for spec in list_model_signals(description)}
        self._state_names = list(description.get_default_state())
        self._parameters: dict[str, float] | None = None
        self._synchronized_state: list[float] | None = None
        self._manager: Any = None
        self._step_count, self._start_time_s = 0, 0.0

    def read_signals(self, fields: dict[str, float]) -> Mapping[str, float]:
        """Return the signals of a state. They are NaN if the state is not finite or OpenSim cannot evaluate it."""
        try:
            if self._synchronize_state(fields):
                self.model.realizeAcceleration(self.state)
                return OpenSimSignals(self.components, self.state, self._layout, fields)
        except RuntimeError:
            self._synchronized_state = None
        return defaultdict(lambda: math.nan, fields)

    def advance(self, fields: dict[str, float]) -> list[float]:
        """Return the state one step later, or NaN if the integration fails."""
        try:
            if self._synchronize_state(fields):
                self._manager = self._manager or self._create_manager()
                self._step_count += 1
                time_s = self._start_time_s + self._step_count * STEP_S
                self.state = self._manager.integrate(time_s)
                if math.isclose(self.state.getTime(), time_s):
                    values = fields | self._read_state() | {f"{CLOCK}.pos": time_s}
                    self._synchronized_state = [values[name] for name in self._state_names]
                    return self._synchronized_state
        except RuntimeError:
            pass
        self._synchronized_state = None
        return [math.nan] * len(self._state_names)

    def get_activation_rate(self, actuator: str) -> float:
        """Return the time derivative of an activation, per second, in the state that was last read."""
        return self.components["Force"][actuator].getStateVariableDerivativeValue(self.state, "activation")

    def _synchronize_state(self, fields: dict[str, float]) -> bool:
        """Apply the fields, and return whether the state is finite. The integrator restarts only if it changed."""
        parameters = {name: fields[name] for name in self._description.parameter_defaults}
        if parameters != self._parameters:
            self._build_model(parameters)
        for actuator, control in zip(self._description.actuators, self._controls, strict=True):
            control.setValue(fields[f"{actuator.name}.excitation"])
        if self._synchronized_state and not all(
            actuator.has_activation_dynamics for actuator in self._description.actuators
        ):
            # OpenSim does not detect a changed control, and without activation dynamics it acts at once.
            self.state = opensim().State(self.state)  # the manager owns the old one
            self.state.invalidateAllCacheAtOrAbove(opensim().Stage(opensim().Stage.Velocity))
            self._manager = None
        state = [fields[name] for name in self._state_names]
        if not all(map(math.isfinite, state)):
            return False
        if state != self._synchronized_state:
            self._write_state(fields)
            self._synchronized_state, self._manager, self._step_count = state, None, 0
        return True

    def _read_state(self) -> dict[str, float]:
        values = self.model.getStateVariableValues(self.state).to_numpy()
        state = {name: float(values[index]) for name, index in self._state_indices.items()}
        if self._tendon_force_muscles:
            self.model.realizeVelocity(self.state)
        return state | {name: muscle.getFiberLength(self.state) for name, muscle in self._tendon_force_muscles.items()}

    def _write_state(self, fields: dict[str, float]) -> None:
        self.state, self._start_time_s = opensim().State(self._default_state), fields.get(f"{CLOCK}.pos", 0.0)
        self.state.setTime(self._start_time_s)
        values = self.model.getStateVariableValues(self.state)
        for name, index in self._state_indices.items():
            values.set(index, fields[name])
        self.model.setStateVariableValues(self.state, values)
        for name, muscle in self._tendon_force_muscles.items():
            self.model.realizePosition(self.state)
            width_m = muscle.getOptimalFiberLength() * math.sin(muscle.getPennationAngleAtOptimalFiberLength())
            tendon_m = muscle.getLength(self.state) - math.sqrt(max(fields[name] ** 2 - width_m**2, 0.0))
            force = muscle.calcTendonForceMultiplier(tendon_m / muscle.getTendonSlackLength())
            muscle.setNormalizedTendonForce(self.state, force)

    def _create_manager(self) -> Any:
        manager = opensim().Manager(self.model)
        manager.setWriteToStorage(False)
        manager.setPerformAnalyses(False)
        manager.setIntegratorAccuracy(self._accuracy)
        # OpenSim's own step limit only pauses the integrator. A minimum step size does bound the work.
        scale = min(1.0, self._accuracy / DEFAULT_ACCURACY) ** 0.25
        manager.setIntegratorMinimumStepSize(STEP_S / MAX_INTEGRATOR_STEPS * scale)
        manager.initialize(self.state)
        return manager

    def _build_model(self, parameters: dict[str, float]) -> None:
        osim, description = opensim(), self._description
        self._manager = self._synchronized_state = None
        self.model = model = open_in_opensim(description.source)
        model.finalizeConnections()
        self.components = components = ComponentIndex(model)
        controller = osim.PrescribedController()
        for actuator in description.actuators:
            force = components["Force"][actuator.name]
            controller.addActuator(force)
            controller.prescribeControlForActuator(force.getAbsolutePathString(), osim.Constant(0.0))
        apply_parameters(components, description, parameters)
        for coordinate in components["Coordinate"].values():
            coordinate.setDefaultClamped(False)  # clamping has no effect on the dynamics, but alters a written state
        # Their state variable is the tendon force, which maps one to one to the fiber length field.
        self._tendon_force_muscles = {
            f"{name}.raw_fiber_length": force
            for name, force in components["Force"].items()
            if force.getConcreteClassName() == "DeGrooteFregly2016Muscle" and not force.get_ignore_tendon_compliance()
        }
        for muscle in self._tendon_force_muscles.values():
            muscle.set_tendon_compliance_dynamics_mode("explicit")  # only Moco can solve the implicit form
        model.addController(controller)
        if description.obstacles:
            self._add_obstacles(description.obstacles, parameters)
        try:
            self._default_state = osim.State(model.initSystem())
        except RuntimeError as error:
            raise make_load_error(description.name, error) from None

        functions = controller.get_ControlFunctions()
        self._controls = [osim.Constant.safeDownCast(functions.get(index)) for index in range(functions.getSize())]
        indices = {name: index for index, name in enumerate(components.map_state_variables().values())}
        self._state_indices = {name: indices[name] for name in self._state_names if name in indices}
        self._parameters = parameters

    def _add_obstacles(self, obstacles: Obstacles, parameters: dict[str, float]) -> None:
        osim, material, shapes = opensim(), obstacles.material, self.components["ContactGeometry"]
        foot_spheres = [shapes[sphere.name] for contact in self._description.contacts for sphere in contact.spheres]
        foot_sphere_paths = [sphere.getAbsolutePathString() for sphere in foot_spheres]
        for index, (x, y) in enumerate(obstacles.field_names):
            center_m = osim.Vec3(parameters[x], parameters[y], 0)
            sphere = osim.ContactSphere(obstacles.radius_m, center_m, self.model.getGround(), f"obstacle{index}")
            self.model.addContactGeometry(sphere)
            force = osim.HuntCrossleyForce()
            force.setName(f"obstacle{index}_force")
            for path in (sphere.getName(), *foot_sphere_paths):
                force.addGeometry(path)
            force.setStiffness(material.stiffness_pa)
            force.setDissipation(material.dissipation_s_per_m)
            self.model.addForce(force)
