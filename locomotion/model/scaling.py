"""Scale a model to a subject's height and mass."""

import numpy as np

from locomotion.errors import InputError
from locomotion.model.anatomy import LEG_JOINTS, require_legs
from locomotion.model.components import open_with_elastic_tendons
from locomotion.model.description import Model
from locomotion.model.editing import add_provenance, has_provenance, parse_edited_model
from locomotion.model.limbs import compute_joint_center_m
from locomotion.model.opensim_io import opensim

HEIGHT_RANGE_M, MASS_RANGE_KG, BODY_MASS_INDEX_RANGE = (0.8, 2.4), (10.0, 300.0), (10.0, 80.0)
_LEG_FRACTION = 0.491  # hip to ankle over stature: Drillis and Contini (1966)
_VOLUME_CM3_PER_KG_M, _VOLUME_OFFSET_CM3 = 47.05, 1289.6  # of one leg's muscles: Handsfield and others (2014)


def estimate_height_m(model: Model) -> float:
    """Return the stature that goes with the model's leg length. A file does not state one."""
    legs = [leg for leg in require_legs(model).values() if len(leg.joints) == len(LEG_JOINTS)]
    if not legs:
        raise InputError(f"scaling needs a leg with a hip, a knee and an ankle, and {model.name} has none")
    centers_m = [[compute_joint_center_m(model, leg.joints[name][0]) for name in LEG_JOINTS] for leg in legs]
    return float(np.linalg.norm(np.diff(centers_m, axis=1), axis=2).sum(axis=1).mean()) / _LEG_FRACTION


def with_subject(model: Model, height_m: float | None, mass_kg: float | None) -> Model:
    """Scale every body alike with OpenSim's scaling. An omitted mass keeps the body mass index."""
    values = {"height_m": height_m, "mass_kg": mass_kg}
    note = "Scaled to " + " and ".join(f"{name}={value:g}" for name, value in values.items() if value is not None)
    if (height_m is None and mass_kg is None) or has_provenance(model, note):
        return model
    old_height_m = estimate_height_m(model)
    height_m = old_height_m if height_m is None else height_m
    scale = height_m / old_height_m
    mass_kg = model.mass_kg * scale**2 if mass_kg is None else mass_kg
    _validate_subject(height_m, mass_kg)

    osim, (components, rigid_muscles) = opensim(), open_with_elastic_tendons(model.source)
    opensim_model, scales = components.opensim_model, osim.ScaleSet()
    for body in components["Body"].values():
        entry = osim.Scale()
        entry.setSegmentName(body.getName())
        entry.setScaleFactors(osim.Vec3(scale))
        entry.setApply(True)
        scales.cloneAndAppend(entry)
    opensim_model.scale(opensim_model.initSystem(), scales, True, mass_kg)

    # OpenSim scales neither contact shapes, nor the root's height, nor any strength.
    for sphere in filter(None, map(osim.ContactSphere.safeDownCast, components["ContactGeometry"].values())):
        sphere.setRadius(sphere.getRadius() * scale)
        sphere.set_location(osim.Vec3(*(sphere.get_location().to_numpy() * scale)))
    if vertical := model.root_translations.get("y"):
        components["Coordinate"][vertical].setDefaultValue(model.coordinates[vertical].default * scale)
    torque_scale = _compute_muscle_volume_cm3(height_m, mass_kg) / _compute_muscle_volume_cm3(
        old_height_m, model.mass_kg
    )
    for muscle in model.muscles:
        components["Force"][muscle.name].setMaxIsometricForce(muscle.max_force_n * torque_scale / scale)
    for motor in model.motors:
        if motor.coordinate and model.coordinates[motor.coordinate].rotational:
            components["Force"][motor.name].setOptimalForce(motor.max_force * torque_scale)
    add_provenance(opensim_model, note)
    return parse_edited_model(model, components, rigid_muscles)


def _compute_muscle_volume_cm3(height_m: float, mass_kg: float) -> float:
    return _VOLUME_CM3_PER_KG_M * mass_kg * height_m + _VOLUME_OFFSET_CM3


def _validate_subject(height_m: float, mass_kg: float) -> None:
    for name, value, (low, high) in (("height_m", height_m, HEIGHT_RANGE_M), ("mass_kg", mass_kg, MASS_RANGE_KG)):
        if not low <= value <= high:
            raise InputError(f"{name} must be from {low:g} to {high:g}, not {value:g}")
    low, high = BODY_MASS_INDEX_RANGE
    if not low <= (index := mass_kg / height_m**2) <= high:
        raise InputError(
            f"mass_kg={mass_kg:g} at height_m={height_m:g} is a body mass index of {index:.3g}: "
            f"expected {low:g} to {high:g}"
        )
