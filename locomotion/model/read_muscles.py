"""Read OpenSim's muscles and their paths."""

import math
import re
from typing import Any

from locomotion.model.components import ComponentIndex
from locomotion.model.description import AnyPath, DeGroote, Millard, Muscle, SmoothCurve, Thelen
from locomotion.model.fitting import fit_smooth_curve
from locomotion.model.opensim_io import downcast, opensim
from locomotion.model.read_geometry import UnsupportedError
from locomotion.model.read_paths import read_path

_DEGROOTE_MIN_FIBER_MARGIN_M = 1e-5  # OpenSim has no minimum, but the pennation angle must stay below 90 degrees
_curve_cache: dict[str, SmoothCurve] = {}
"""Fitted curves by their serialized properties, which most muscles share."""


def read_muscle(
    muscle: Any,
    components: ComponentIndex,
    default_state: Any,
    resting_state: Any,
    path: AnyPath | None,
    *,
    is_rigid: bool,
) -> Muscle:
    return Muscle(
        name=components.get_name(muscle),
        path=path,
        attachments=_read_attachments(muscle, components),
        max_force_n=muscle.getMaxIsometricForce(),
        optimal_fiber_m=muscle.getOptimalFiberLength(),
        tendon_slack_m=muscle.getTendonSlackLength(),
        pennation_rad=muscle.getPennationAngleAtOptimalFiberLength(),
        max_speed_fibers_per_s=muscle.getMaxContractionVelocity(),
        default_activation=muscle.getActivation(default_state),
        default_fiber_m=muscle.getFiberLength(default_state),
        resting_fiber_m=muscle.getFiberLength(resting_state),
        rigid_tendon=is_rigid or muscle.get_ignore_tendon_compliance(),
        has_activation_dynamics=not muscle.get_ignore_activation_dynamics(),
        muscle_model=_MUSCLE_MODEL_READERS[muscle.getConcreteClassName()](downcast(muscle)) if path else None,
    )


def _read_attachments(muscle: Any, components: ComponentIndex) -> tuple[str, ...]:
    path = muscle.getPath()
    if fitted := opensim().FunctionBasedPath.safeDownCast(path):  # it has no points, only coordinates
        joints = [
            opensim().Coordinate.safeDownCast(muscle.getModel().getComponent(name)).getJoint()
            for name in fitted.getCoordinatePaths()
        ]
        frames = [frame for joint in joints for frame in (joint.getParentFrame(), joint.getChildFrame())]
    else:
        points = map(opensim().AbstractPathPoint.safeDownCast, path.getComponentsList())
        frames = [point.getParentFrame() for point in points if point]
    return tuple(dict.fromkeys(map(components.get_body_name, frames)))


def _read_common_properties(muscle: Any) -> dict[str, Any]:
    return {
        "min_fiber_m": muscle.getMinimumFiberLength(),
        "activation_time_s": muscle.get_activation_time_constant(),
        "deactivation_time_s": muscle.get_deactivation_time_constant(),
        # Without activation dynamics, OpenSim never passes the muscle's own minimum to this model.
        "min_activation": muscle.getActivationModel().get_minimum_activation(),
    }


def _read_thelen(muscle: Any) -> Thelen:
    return Thelen(
        tendon_strain_at_max_force=muscle.get_FmaxTendonStrain(),
        passive_strain_at_max_force=muscle.get_FmaxMuscleStrain(),
        active_shape=muscle.get_KshapeActive(),
        passive_shape=muscle.get_KshapePassive(),
        velocity_shape=muscle.get_Af(),
        max_lengthening_force=muscle.get_Flen(),
        linear_velocity_threshold=muscle.get_fv_linear_extrap_threshold(),
        **_read_common_properties(muscle),
    )


def _read_degroote(muscle: Any) -> DeGroote:
    width_m = muscle.getOptimalFiberLength() * math.sin(muscle.getPennationAngleAtOptimalFiberLength())
    has_passive_force = not muscle.get_ignore_passive_fiber_force()
    return DeGroote(
        min_fiber_m=width_m + _DEGROOTE_MIN_FIBER_MARGIN_M,
        activation_time_s=muscle.get_activation_time_constant(),
        deactivation_time_s=muscle.get_deactivation_time_constant(),
        min_activation=0.0,
        activation_smoothing=muscle.get_activation_dynamics_smoothing(),
        active_width_scale=muscle.get_active_force_width_scale(),
        passive_strain_at_max_force=muscle.get_passive_fiber_strain_at_one_norm_force() if has_passive_force else None,
        tendon_strain_at_max_force=muscle.get_tendon_strain_at_one_norm_force(),
        damping=muscle.get_fiber_damping(),
    )


def _read_millard(muscle: Any) -> Millard:
    active, passive = muscle.getActiveForceLengthCurve(), muscle.getFiberForceLengthCurve()
    velocity, tendon = muscle.getForceVelocityCurve(), muscle.getTendonForceLengthCurve()
    if not muscle.getFiberDamping() and not muscle.get_ignore_tendon_compliance():
        # OpenSim then uses the inverse of a curve whose end slopes are half of those near the ends.
        velocity = opensim().ForceVelocityCurve(
            velocity.getConcentricSlopeNearVmax() / 2,
            velocity.getConcentricSlopeNearVmax(),
            velocity.getIsometricSlope(),
            velocity.getEccentricSlopeNearVmax() / 2,
            velocity.getEccentricSlopeNearVmax(),
            velocity.getMaxEccentricVelocityForceMultiplier(),
            velocity.getConcentricCurviness(),
            velocity.getEccentricCurviness(),
        )
    return Millard(
        active_force=_fit_cached_curve(active, active.getMinActiveFiberLength(), active.getMaxActiveFiberLength()),
        passive_force=_fit_cached_curve(
            passive, 1 + passive.getStrainAtZeroForce(), 1 + passive.getStrainAtOneNormForce()
        ),
        velocity_force=_fit_cached_curve(velocity, -1.0, 1.0),
        tendon_force=_fit_cached_curve(tendon, 1.0, 1 + tendon.getStrainAtOneNormForce()),
        damping=muscle.getFiberDamping(),
        **_read_common_properties(muscle),
    )


def _fit_cached_curve(function: Any, low: float, high: float) -> SmoothCurve:
    properties = re.sub(r' name=".*?"', "", function.dump())
    if properties not in _curve_cache:
        _curve_cache[properties] = fit_smooth_curve(function.calcValue, low, high)
    return _curve_cache[properties]


_MUSCLE_MODEL_READERS: dict[str, Any] = {
    "DeGrooteFregly2016Muscle": _read_degroote,
    "Thelen2003Muscle": _read_thelen,
    "Millard2012EquilibriumMuscle": _read_millard,
}


def read_muscle_path(muscle: Any, components: ComponentIndex, state: Any) -> AnyPath:
    """Return the path, or raise `UnsupportedError` if the fast engine cannot simulate the muscle."""
    if muscle.getConcreteClassName() not in _MUSCLE_MODEL_READERS:
        raise UnsupportedError(muscle.getConcreteClassName())
    return read_path(muscle, components, state)
