"""A gait's metabolic power, and the energy that a spring stores and returns."""

import numpy as np

from locomotion.gait.kinetics import compute_gait_signals
from locomotion.gait.motion import Gait
from locomotion.model.description import Muscle, Spring
from locomotion.model.legs import find_prosthesis
from locomotion.model.metabolic_parameters import MetabolicParameters
from locomotion.physics.joint_forces import compute_joint_force
from locomotion.physics.metabolics import METABOLIC_MODELS, compute_basal_power_w, compute_muscle_power_w


def compute_metabolic_power_w(gait: Gait, parameters: MetabolicParameters) -> dict[str, dict[str, np.ndarray]]:
    """Return each step's mean power, shape (samples - 1,), by metabolic model, and then by muscle and as `basal`."""
    quantities = ("activation", "active_fiber_force", "fiber_force", "fiber_length", "fiber_velocity")
    muscles = gait.model.muscles
    names = [f"{muscle.name}.{x}" for muscle in muscles for x in (*quantities, "force_length_multiplier")]
    signals = compute_gait_signals(gait, lambda signals: {name: signals[name] for name in names})
    # The excitation jumps between steps, so each step's own is used at both of its ends.
    excitations = {name: values[:-1] for name, values in gait.values.items() if name.endswith(".excitation")}
    ends = [{name: values[end] for name, values in signals.items()} | excitations for end in (np.s_[:-1], np.s_[1:])]
    basal_w = np.full(len(gait.time_s) - 1, compute_basal_power_w(gait.model.mass_kg, parameters))

    def compute_mean_power_w(muscle: Muscle, model_name: str) -> np.ndarray:
        return np.mean([compute_muscle_power_w(muscle, end, parameters, model_name) for end in ends], axis=0)

    return {
        model_name: {muscle.name: compute_mean_power_w(muscle, model_name) for muscle in muscles} | {"basal": basal_w}
        for model_name in METABOLIC_MODELS
    }


def find_springs(gait: Gait) -> dict[str, Spring]:
    """Return the springs that can store energy and whose motion is known. A prosthesis's only one is `prosthesis`."""
    bodies = find_prosthesis(gait.model)
    prosthetic_names = {c.name for joint in gait.model.joints if joint.child in bodies for c in joint.coordinates}
    springs = [s for s in gait.model.springs if s.stiffness and f"{s.coordinate}.pos" in gait.states]
    prosthetic_springs = [spring for spring in springs if spring.coordinate in prosthetic_names]
    return {"prosthesis" if prosthetic_springs == [spring] else spring.name: spring for spring in springs}


def compute_spring_energy_j(gait: Gait, spring: Spring) -> tuple[np.ndarray, np.ndarray]:
    """Return the energy that a spring stores in each step, and the energy that it returns after damping losses."""
    position = gait.states[f"{spring.coordinate}.pos"]
    change_j = np.diff(compute_joint_force(spring, position, 0.0).energy_j)
    dissipated_j = spring.damping * np.diff(position) ** 2 / np.diff(gait.time_s)
    return np.maximum(change_j, 0), np.maximum(-change_j - dissipated_j, 0)
