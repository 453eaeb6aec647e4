"""Read the points and the wrap objects of OpenSim's paths."""

import itertools
from typing import Any

import numpy as np

from locomotion.model.components import ComponentIndex
from locomotion.model.description import AnyPath, FunctionPath, GeometryPath, PathPoint, Polynomial, Wrap
from locomotion.model.opensim_io import downcast, opensim
from locomotion.model.read_geometry import (
    UnsupportedError,
    convert_transform,
    convert_vector,
    make_constant_curve,
    read_curve,
    read_frame_pose,
)

_CONDITION_TOLERANCE = 1e-5  # OpenSim widens a conditional point's range by this much


def read_path(force: Any, components: ComponentIndex, state: Any) -> AnyPath:
    """Return a force's path, or raise `UnsupportedError`."""
    if fitted := opensim().FunctionBasedPath.safeDownCast(force.getPath()):
        return _read_function_path(fitted, components)
    if force.getPath().getConcreteClassName() != "GeometryPath":
        raise UnsupportedError(force.getPath().getConcreteClassName())
    path = force.getGeometryPath()
    points = [downcast(point) for point in path.getPathPointSet()]
    wraps = [wrap for wrap in path.getWrapSet() if wrap.getWrapObject().get_active()]
    direction = points[-1].getLocationInGround(state).to_numpy() - points[0].getLocationInGround(state).to_numpy()

    def compute_distance_along_path(wrap: Any) -> float:
        shape = wrap.getWrapObject()
        return np.dot(
            shape.getFrame().findStationLocationInGround(state, shape.get_translation()).to_numpy(), direction
        )

    along_path = np.argsort(list(map(compute_distance_along_path, wraps)))
    return GeometryPath(
        tuple(_read_path_point(point, components) for point in points),
        tuple(_read_wrap(wraps[index], len(points), components) for index in along_path),
        tuple(np.argsort(along_path).tolist()),
    )


def _read_function_path(path: Any, components: ComponentIndex) -> FunctionPath:
    names = tuple(components.get_name(components.opensim_model.getComponent(x)) for x in path.getCoordinatePaths())
    length_m = _read_polynomial(path.getLengthFunction(), len(names))
    if path.getPropertyByName("moment_arm_functions").size():
        arms_m = (_read_polynomial(path.get_moment_arm_functions(index), len(names)) for index in range(len(names)))
        jacobian_m = tuple(tuple((powers, -coefficient) for powers, coefficient in arm_m) for arm_m in arms_m)
    else:
        jacobian_m = tuple(_differentiate_polynomial(length_m, index) for index in range(len(names)))
    has_speed = path.getPropertyByName("lengthening_speed_function").size()
    speed_m_per_s = _read_polynomial(path.getLengtheningSpeedFunction(), 2 * len(names)) if has_speed else None
    return FunctionPath(names, length_m, jacobian_m, speed_m_per_s)


def _read_polynomial(function: Any, variable_count: int) -> Polynomial:
    kind = function.getConcreteClassName()
    if kind == "MultivariatePolynomialFunction":
        order, values = downcast(function).getOrder(), downcast(function).getCoefficients().to_numpy().tolist()
        # Each multiset of variables is a term, and the extra variable stands for 1. OpenSim's order is lexicographic.
        multisets = itertools.combinations_with_replacement(range(variable_count + 1), order)
        powers = sorted(tuple(map(multiset.count, range(variable_count))) for multiset in multisets)
        return tuple(term for term in zip(powers, values, strict=True) if term[1])
    if kind == "Constant":
        return (((0,) * variable_count, downcast(function).getValue()),)
    if variable_count == 1 and kind in ("LinearFunction", "PolynomialFunction"):
        return tuple(((power,), value) for power, value in enumerate(read_curve(function, "x").pieces[0]))
    raise UnsupportedError(f"FunctionBasedPath with a {kind}")


def _differentiate_polynomial(polynomial: Polynomial, index: int) -> Polynomial:
    return tuple(
        ((*powers[:index], powers[index] - 1, *powers[index + 1 :]), powers[index] * coefficient)
        for powers, coefficient in polynomial
        if powers[index]
    )


def _read_wrap(wrap: Any, point_count: int, components: ComponentIndex) -> Wrap:
    shape = downcast(wrap.getWrapObject())
    match kind := shape.getConcreteClassName():
        case "WrapCylinder":
            radii_m = (shape.get_radius(), shape.get_radius(), shape.get_length() / 2)
        case "WrapSphere":
            radii_m = (shape.get_radius(),) * 3
        case "WrapEllipsoid" if wrap.get_method().lower() == "axial":  # its side depends on OpenSim's iterations
            raise UnsupportedError(f"PathWrap over {shape.getName()} with the method axial")
        case "WrapEllipsoid":
            radii_m = shape.get_dimensions().to_numpy()
        case _:
            raise UnsupportedError(f"PathWrap over the {kind} {shape.getName()}")
    quadrant = shape.get_quadrant().lower()
    return Wrap(
        name=shape.getName(),
        body=components.get_body_name(shape.getFrame()),
        frame=convert_transform(shape.getFrame().findTransformInBaseFrame().compose(shape.getTransform())),
        shape=kind.removeprefix("Wrap").lower(),
        radii_m=convert_vector(radii_m),
        method="midpoint" if wrap.get_method().lower() == "midpoint" else "hybrid",
        quadrant=None
        if quadrant in ("all", "unassigned")
        else ("xyz".index(quadrant[-1]), -1 if "-" in quadrant else 1),
        point_range=(
            max(wrap.getStartPoint(), 1) - 1,
            (wrap.getEndPoint() if wrap.getEndPoint() > 0 else point_count) - 1,
        ),
    )


def _read_path_point(point: Any, components: ComponentIndex) -> PathPoint:
    kind, frame = point.getConcreteClassName(), point.getParentFrame()
    condition = None
    if kind == "MovingPathPoint":
        x = read_curve(point.get_x_location(), components.get_name(point.getXCoordinate()))
        y = read_curve(point.get_y_location(), components.get_name(point.getYCoordinate()))
        z = read_curve(point.get_z_location(), components.get_name(point.getZCoordinate()))
        if {x.coordinate, y.coordinate, z.coordinate} - {None, components.get_name(point.getXCoordinate())}:
            raise UnsupportedError("MovingPathPoint on several coordinates")
    else:
        x, y, z = map(make_constant_curve, point.get_location().to_numpy())
    if kind == "ConditionalPathPoint":
        low, high = point.get_range(0) - _CONDITION_TOLERANCE, point.get_range(1) + _CONDITION_TOLERANCE
        condition = (components.get_name(point.getCoordinate()), low, high)
    return PathPoint(components.get_body_name(frame), read_frame_pose(frame), (x, y, z), condition)
