"""Read OpenSim's constraints and prescribed coordinates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from locomotion.model.components import ComponentIndex
from locomotion.model.description import CLOCK, Coupler, FrameConstraint, Pose
from locomotion.model.opensim_io import downcast, opensim
from locomotion.model.read_geometry import UnsupportedError, convert_matrix, convert_vector, read_curve, read_frame_pose


def read_constraint(constraint: Any, components: ComponentIndex) -> Coupler | FrameConstraint:
    """Raise `UnsupportedError` for a kind that the description lacks."""
    kind, constraint = constraint.getConcreteClassName(), downcast(constraint, opensim().Constraint)

    def get_frames(*sockets: str) -> list[Any]:
        return [opensim().PhysicalFrame.safeDownCast(constraint.getConnectee(socket)) for socket in sockets]

    # OpenSim takes a point in the frame of the base body, also where the socket is an offset frame.
    match kind:
        case "CoordinateCouplerConstraint":
            return _read_coupler(constraint, components)
        case "WeldConstraint":
            frames, axes = get_frames("frame1", "frame2"), range(6)
            first, second = map(read_frame_pose, frames)
        case "PointConstraint":
            frames, axes = get_frames("body_1", "body_2"), range(3, 6)
            first, second = map(_make_pose, (constraint.get_location_body_1(), constraint.get_location_body_2()))
        case "PointOnLineConstraint":
            frames, axes = get_frames("line_body", "follower_body"), range(4, 6)
            first, second = map(_make_pose, (constraint.get_point_on_line(), constraint.get_point_on_follower()))
            basis = np.linalg.qr(constraint.get_line_direction_vec().to_numpy()[:, None], "complete").Q
            first = replace(first, rotation=convert_matrix(basis * np.linalg.det(basis)))
        case _:
            raise UnsupportedError(kind)
    try:
        first_body, second_body = map(components.get_body_name, frames)
    except KeyError:  # OpenSim splits a body to close a loop, and welds the parts
        raise UnsupportedError(f"{kind} that closes a loop of joints") from None
    return FrameConstraint(components.get_name(constraint), (first_body, second_body), (first, second), tuple(axes))


def read_prescribed_motion(coordinate: Any, components: ComponentIndex) -> Coupler:
    name = components.get_name(coordinate)
    try:
        return Coupler(name, name, CLOCK, read_curve(coordinate.getPrescribedFunction(), CLOCK))
    except UnsupportedError as error:
        raise UnsupportedError(f"Coordinate prescribed by a {error}") from None


def _make_pose(point_m: Any) -> Pose:
    return Pose(origin_m=convert_vector(point_m.to_numpy()))


def _read_coupler(constraint: Any, components: ComponentIndex) -> Coupler:
    kind = constraint.getConcreteClassName()
    if (names := constraint.getIndependentCoordinateNames()).getSize() != 1:
        raise UnsupportedError(f"{kind} with {names.getSize()} independent coordinates")
    dependent, independent = (
        components.get_name(components.find_coordinate(name))
        for name in (constraint.getDependentCoordinateName(), names.get(0))
    )
    try:
        function = read_curve(constraint.getFunction(), independent)
    except UnsupportedError as error:
        raise UnsupportedError(f"{kind} with a {error}") from None
    scale = opensim().PropertyHelper.getValueDouble(constraint.getPropertyByName("scale_factor"))
    pieces = tuple(tuple(scale * coefficient for coefficient in piece) for piece in function.pieces)
    return Coupler(components.get_name(constraint), dependent, independent, replace(function, pieces=pieces))


def sort_couplers(couplers: Sequence[Coupler]) -> tuple[Coupler, ...]:
    """Sort by the length of the chain of couplers that drives each."""
    drivers = {coupler.dependent: coupler.independent for coupler in couplers}

    def count_drivers(coupler: Coupler) -> int:
        name, count = coupler.independent, 0
        while name in drivers and count < len(drivers):  # a cycle is rejected later
            name, count = drivers[name], count + 1
        return count

    return tuple(sorted(couplers, key=count_drivers))
