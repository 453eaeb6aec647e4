"""Filter and differentiate a measured gait."""

from dataclasses import replace

import numpy as np

from locomotion.gait.motion import Gait
from locomotion.motion.filtering import fit_lowpass_spline


def filter_motion(gait: Gait, cutoff_hz: float) -> Gait:
    """Return a measured gait with filtered coordinates, and with `.vel` and `.acc` as their derivatives."""
    names = [name for name in gait.model.free_coordinates if f"{name}.pos" in gait.states]
    positions = np.array([gait.states[f"{name}.pos"] for name in names]).reshape(len(names), len(gait.time_s)).T
    # On a circuit, inverse kinematics may wrap the pelvis's rotation at 180 degrees.
    is_angle = [gait.model.coordinates[name].rotational for name in names]
    spline = fit_lowpass_spline(gait.time_s, np.where(is_angle, np.unwrap(positions, axis=0), positions), cutoff_hz)
    states = dict(gait.states)
    for order, quantity in enumerate(("pos", "vel", "acc")):
        states |= zip((f"{name}.{quantity}" for name in names), spline(gait.time_s, order).T, strict=True)
    # The speeds are now the rates of the angles, in a ball joint too.
    joints = tuple(replace(joint, uses_angular_velocity=False) for joint in gait.model.joints)
    return replace(gait, model=replace(gait.model, joints=joints), states=states)
