"""Small models, each built for one kind of component, and random states of them."""

import numpy as np

from locomotion.engine import make_engine
from locomotion.model.opensim_io import open_in_opensim, opensim, serialize_model
from locomotion.model.read import parse_model
from locomotion.physics.system import MultibodySystem

osim = opensim()


def parse_opensim_model(opensim_model):
    return parse_model(opensim_model.getName(), serialize_model(opensim_model))


def add_body(model, name, mass_kg=2.0):
    component = osim.Body(
        name, mass_kg, osim.Vec3(0.01, -0.15, 0.02), osim.Inertia(0.04, 0.02, 0.05, 0.003, -0.002, 0.004)
    )
    model.addBody(component)
    return component


def add_joint(model, kind, name, parent, child, *joint_arguments):
    """Both of the joint's frames are offset and rotated."""
    frames = (parent, osim.Vec3(0.02, -0.3, 0.01), osim.Vec3(0.1, -0.2, 0.15), child, osim.Vec3(0, 0.02, -0.01))
    joint = kind(name, *frames, osim.Vec3(-0.1, 0.1, 0.05), *joint_arguments)
    for index in range(0 if joint_arguments else joint.numCoordinates()):
        joint.upd_coordinates(index).setName(f"{name}{index}")
    model.addJoint(joint)
    return joint


def add_muscle(model, upper, lower, kind=osim.Millard2012EquilibriumMuscle, pennation_rad=0.3, **properties):
    component = kind("flexor", 600.0, 0.1, 0.2, pennation_rad)
    component.addNewPathPoint("origin", upper, osim.Vec3(0.06, -0.08, 0.01))
    component.addNewPathPoint("insertion", lower, osim.Vec3(0.05, -0.06, 0))
    for name, value in properties.items():
        getattr(component, f"set_{name}")(value)
    model.addForce(component)
    return component


def build_arm(joint=osim.PinJoint, *joint_arguments, **muscle_options):
    """Two bodies that hang from a pin, with this joint and one muscle between them."""
    model = osim.Model()
    model.setName("arm")
    upper, lower = add_body(model, "upper"), add_body(model, "lower")
    add_joint(model, osim.PinJoint, "shoulder", model.getGround(), upper)
    add_joint(model, joint, "elbow", upper, lower, *joint_arguments)
    add_muscle(model, upper, lower, **muscle_options)
    return model


def make_function(kind):
    knots, values = np.linspace(-0.3, 0.3, 7).tolist(), [0.02, -0.01, 0.0, 0.015, 0.01, -0.02, 0.0]
    if kind == "PolynomialFunction":
        return osim.PolynomialFunction(osim.Vector([0.05, -0.03, 0.02, 0.01]))
    if kind == "MultiplierFunction":
        inner = make_function("SimmSpline")
        inner.thisown = False  # the multiplier deletes it
        return osim.MultiplierFunction(inner, 1.3)
    if kind == "LinearFunction":
        return osim.LinearFunction(0.04, 0.01)
    spline = getattr(osim, kind)()
    if kind == "GCVSpline":
        spline.setDegree(5)
    for knot, value in zip(knots, values, strict=True):
        spline.addPoint(knot, value)
    return spline


def build_custom_joint_arm(kind):
    """One coordinate flexes the elbow, and also rotates and translates it through a function."""
    transform = osim.SpatialTransform()
    for index, function in ((2, osim.LinearFunction(1, 0)), (1, make_function(kind)), (3, make_function(kind))):
        axis = transform.updTransformAxis(index)
        axis.setCoordinateNames(osim.ArrayStr("elbow0", 1))
        axis.set_function(function)
    return build_arm(osim.CustomJoint, transform)


def build_unordered_joint_arm():
    """The first coordinate translates, so that coordinate k does not drive rotation k."""
    transform = osim.SpatialTransform()
    for index, name in enumerate(("elbow1", "elbow2", "elbow3", "elbow0")):
        transform.updTransformAxis(index).setCoordinateNames(osim.ArrayStr(name, 1))
        transform.updTransformAxis(index).set_function(osim.LinearFunction(1, 0))
    model = build_arm(osim.CustomJoint, transform)
    for index in range(4):
        model.updJointSet().get("elbow").upd_coordinates(index).setName(f"elbow{index}")
    return model


def add_motor(model, kind, name, coordinate, control_range):
    component = kind(coordinate)
    component.setName(name)
    component.setOptimalForce(20.0)
    component.setMinControl(control_range[0])
    component.setMaxControl(control_range[1])
    model.addForce(component)
    return component


def build_powered_arm():
    model = build_arm()
    add_motor(model, osim.CoordinateActuator, "direct", "shoulder0", (-2.0, 0.5))
    add_motor(model, osim.ActivationCoordinateActuator, "delayed", "elbow0", (-0.3, 1.0))
    return model


def build_contact_arm(smooth):
    """A free body that lands on a tilted floor, which is on a raised platform."""
    model = build_arm(osim.FreeJoint)
    platform = add_body(model, "platform")
    model.addJoint(
        osim.WeldJoint(
            "mount", model.getGround(), osim.Vec3(0.1, -0.65, 0), osim.Vec3(0.05, 0, 0), platform, *[osim.Vec3(0)] * 2
        )
    )
    floor = osim.ContactHalfSpace(osim.Vec3(0), osim.Vec3(0, 0, -np.pi / 2), platform, "floor")
    sphere = osim.ContactSphere(0.04, osim.Vec3(0.01, -0.02, 0.01), model.getBodySet().get("lower"), "ball")
    model.addContactGeometry(floor)
    model.addContactGeometry(sphere)
    if smooth:
        force = osim.SmoothSphereHalfSpaceForce("touch", sphere, floor)
        properties = {"stiffness": 3e5, "dissipation": 2.0, "static_friction": 0.8, "dynamic_friction": 0.6}
        for name, value in (properties | {"viscous_friction": 0.5, "transition_velocity": 0.2}).items():
            getattr(force, f"set_{name}")(value)
    else:
        force = osim.HuntCrossleyForce()
        force.setName("touch")
        force.addGeometry("floor")
        force.addGeometry("ball")
        force.setStiffness(3e5)
        force.setDissipation(1.0)
        force.setStaticFriction(0.8)
        force.setDynamicFriction(0.6)
        force.setTransitionVelocity(0.1)
    model.addForce(force)
    return model


def build_spring_slider():
    model = build_arm(osim.SliderJoint)
    model.addForce(limit := osim.CoordinateLimitForce("elbow0", 0.005, 3000.0, -0.005, 2000.0, 20.0, 0.01))
    model.addForce(spring := osim.SpringGeneralizedForce("elbow0"))
    limit.setName("stop")
    spring.setName("spring")
    spring.setStiffness(300.0)
    spring.setRestLength(0.02)
    spring.setViscosity(4.0)
    return model


def sample_states(model, count=12):
    """Near the default pose, after a few steps of random controls."""
    engine, rng = make_engine("fast", model, count, substep_s=1e-4), np.random.default_rng(0)
    for name in model.free_coordinates:
        scale = 1 if model.coordinates[name].rotational else 0.05
        engine[f"{name}.pos"][:] += rng.normal(0, 0.3 * scale, count)
        engine[f"{name}.vel"][:] += rng.normal(0, 2 * scale, count)
    if model.frame_constraints:
        satisfy_constraints(model, engine)
    for _ in range(4):
        engine.integrate()
        engine.excitations[:] = [rng.uniform(*actuator.control_range, count) for actuator in model.actuators]
    return satisfy_constraints(model, engine)


def satisfy_constraints(model, engine):
    states = dict(zip(engine.field_indices, engine.buffer.astype(float), strict=True))
    states = MultibodySystem(model).satisfy_constraints(states)
    engine.buffer[:] = [states[name] for name in engine.field_indices]
    return states


def add_segment(model, name, parent, location_m, joint_name=None, *, length_m=0.4, mass_kg=3.0, is_reversed=False):
    """Add a body that hangs from a pin, whose coordinate is named `joint_name`, or from a weld."""
    body = osim.Body(name, mass_kg, osim.Vec3(0, -length_m / 2, 0), osim.Inertia(0.05))
    model.addBody(body)
    ends = [(model.getBodySet().get(parent), osim.Vec3(*location_m), osim.Vec3(0)), (body, osim.Vec3(0), osim.Vec3(0))]
    first, second = ends[::-1] if is_reversed else ends
    joint = (osim.PinJoint if joint_name else osim.WeldJoint)(f"{name}_joint", *first, *second)
    if joint_name:
        joint.updCoordinate().setName(joint_name)
    model.addJoint(joint)


def add_leg(model, side, parent="pelvis", prefix="", lateral_m=0.09):
    z = lateral_m if side == "r" else -lateral_m
    thigh, shank, foot = (f"{prefix}{name}_{side}" for name in ("thigh", "shank", "foot"))
    add_segment(model, thigh, parent, (0, -0.05, z), f"{prefix}hip_{side}")
    add_segment(model, shank, thigh, (0, -0.4, 0), f"{prefix}knee_{side}")
    add_segment(model, foot, shank, (0, -0.4, 0), f"{prefix}ankle_{side}", length_m=0.05, mass_kg=1.0)


def add_leg_muscle(model, name, origin, insertion, kind=osim.DeGrooteFregly2016Muscle):
    muscle = kind()
    muscle.setName(name)
    muscle.setOptimalFiberLength(0.1)
    muscle.setTendonSlackLength(0.17)
    muscle.addNewPathPoint("origin", model.getBodySet().get(origin), osim.Vec3(-0.02, -0.15, 0))
    muscle.addNewPathPoint("insertion", model.getBodySet().get(insertion), osim.Vec3(-0.05, -0.02, 0))
    model.addForce(muscle)
    return muscle


def build_biped(sides="rl", height_m=0.93, lateral_m=0.0, yaw_rad=0.0):
    """A pelvis, a torso and three-segment legs, with one motor and no contact. It weighs 54 kg with both legs."""
    model, pelvis = osim.Model(), osim.Body("pelvis", 10.0, osim.Vec3(0), osim.Inertia(0.1))
    model.setName("biped")
    model.addBody(pelvis)
    root = osim.FreeJoint(
        "root", model.getGround(), osim.Vec3(0, 0, lateral_m), osim.Vec3(0), pelvis, *[osim.Vec3(0)] * 2
    )
    for index, name in enumerate(("list", "yaw", "tilt", "tx", "ty", "tz")):
        root.upd_coordinates(index).setName(f"pelvis_{name}")
    root.upd_coordinates(1).setDefaultValue(yaw_rad)
    root.upd_coordinates(4).setDefaultValue(height_m)
    model.addJoint(root)
    add_segment(model, "torso", "pelvis", (0, 0.1, 0), "lumbar", length_m=-0.5, mass_kg=30.0)
    add_motor(model, osim.CoordinateActuator, "back", "lumbar", (-1.0, 1.0))
    for side in sides:
        add_leg(model, side)
    return model


def build_reversed_arm():
    """The elbow's parent is the forearm. It rotates about two axes, and translates through a spline."""
    model, transform = osim.Model(), osim.SpatialTransform()
    upper, lower = add_body(model, "upper"), add_body(model, "lower")
    add_joint(model, osim.PinJoint, "shoulder", model.getGround(), upper)
    identity, spline = osim.LinearFunction(1, 0), make_function("SimmSpline")
    for index, name, function in ((0, "elbow0", identity), (1, "elbow1", identity), (3, "elbow0", spline)):
        transform.updTransformAxis(index).setCoordinateNames(osim.ArrayStr(name, 1))
        transform.updTransformAxis(index).set_function(function)
    frames = (lower, osim.Vec3(0, 0.02, 0), osim.Vec3(0.1, 0, 0.05), upper, osim.Vec3(0.02, -0.3, 0), osim.Vec3(0.2))
    model.addJoint(osim.CustomJoint("elbow", *frames, transform))
    add_muscle(model, upper, lower)
    return model


def build_crossed_limit_arm():
    model = build_arm()
    model.addForce(limit := osim.CoordinateLimitForce("elbow0", -10.0, 0.2, 15.0, 0.3, 0.002, 5.0))
    limit.setName("stop")
    return model


def build_moving_point_arm():
    """A rigid tendon, and a path segment within one body whose length depends on the elbow."""
    model = build_arm(ignore_tendon_compliance=True, tendon_slack_length=0.25)
    model.finalizeConnections()
    point, elbow = osim.MovingPathPoint(), model.getJointSet().get("elbow").get_coordinates(0)
    point.setName("moving")
    point.setParentFrame(model.getBodySet().get("lower"))
    for axis, slope, intercept in (("x", 0.01, 0.05), ("y", 0.03, -0.1), ("z", 0.0, 0.0)):
        getattr(point, f"set_{axis}_location")(osim.LinearFunction(slope, intercept))
        getattr(point, f"set{axis.upper()}Coordinate")(elbow)
    osim.Muscle.safeDownCast(model.updForceSet().get("flexor")).updGeometryPath().updPathPointSet().adoptAndAppend(
        point
    )
    return model


def build_wrapped_arm(*quadrants, kind=osim.WrapCylinder):
    """One tilted cylinder for each quadrant, which the flexor crosses in some poses."""
    model = build_arm()
    for index, quadrant in enumerate(quadrants):
        shape = kind()
        shape.setName(f"condyle{index}")
        shape.set_radius(0.03)
        shape.set_translation(osim.Vec3(0.04, -0.28 + 0.1 * index, 0))
        shape.set_xyz_body_rotation(osim.Vec3(0.1, 0.15, 0))
        shape.set_quadrant(quadrant)
        model.updBodySet().get("upper").addWrapObject(shape)
        osim.Muscle.safeDownCast(model.updForceSet().get("flexor")).updGeometryPath().addPathWrap(shape)
    return model


def build_coupled_arm():
    """The elbow drives a sibling, as a knee drives a patella, and that one drives the shoulder's other child."""
    model = build_arm()
    for name, driver, function in (("cap", "elbow0", "PolynomialFunction"), ("vane", "cap_pin0", "LinearFunction")):
        add_joint(model, osim.PinJoint, f"{name}_pin", model.getBodySet().get("upper"), add_body(model, name, 0.5))
        coupler = osim.CoordinateCouplerConstraint()
        coupler.setName(f"{name}_coupler")
        coupler.setIndependentCoordinateNames(osim.ArrayStr(driver, 1))
        coupler.setDependentCoordinateName(f"{name}_pin0")
        coupler.setFunction(make_function(function) if name == "cap" else osim.LinearFunction(-1.5, 0.1))
        model.addConstraint(coupler)
    return model


def build_path_force_arm():
    model, spring, ligament, cable = (
        build_arm(),
        osim.PathSpring("band", 0.22, 800, 0.5),
        osim.Ligament(),
        osim.PathActuator(),
    )
    ligament.setName("ligament")
    ligament.setRestingLength(0.18)
    ligament.setMaxIsometricForce(30)
    cable.setName("cable")
    cable.setOptimalForce(40)
    cable.setMinControl(0)
    cable.setMaxControl(1)
    for force in (spring, ligament, cable):
        for name, location in (("upper", (-0.05, -0.12, 0.01)), ("lower", (-0.04, -0.05, 0))):
            force.updGeometryPath().appendNewPathPoint(name, model.getBodySet().get(name), osim.Vec3(*location))
        model.addForce(force)
    return model


def build_bushing_arm():
    model = build_arm(osim.FreeJoint, tendon_slack_length=0.13)
    frames = []
    for name, origin_m, angle_rad in (("upper", (0, -0.28, 0), 0.2), ("lower", (0.01, 0, 0), -0.1)):
        rotation = osim.Rotation(angle_rad, osim.Vec3(0.6, 0, 0.8))
        frames += [model.getBodySet().get(name), osim.Transform(rotation, osim.Vec3(*origin_m))]
    coefficients = (osim.Vec3(*x) for x in ((900, 2000, 1500), (8, 5, 12), (10, 20, 15), (0.1, 0.2, 0.15)))
    model.addForce(osim.BushingForce("brace", *frames, *coefficients))
    return model


def build_ellipsoid_arm(quadrant="all", method="hybrid"):
    model, shape = build_arm(), osim.WrapEllipsoid()
    shape.setName("condyle")
    shape.set_dimensions(osim.Vec3(0.035, 0.05, 0.06))
    shape.set_translation(osim.Vec3(0.04, -0.28, 0))
    shape.set_xyz_body_rotation(osim.Vec3(0.3, 0.15, 0.4))
    shape.set_quadrant(quadrant)
    model.updBodySet().get("upper").addWrapObject(shape)
    path = osim.Muscle.safeDownCast(model.updForceSet().get("flexor")).updGeometryPath()
    path.addPathWrap(shape)
    path.updWrapSet().get(0).set_method(method)
    return model


def build_function_path_arm(*, has_all_functions=False):
    """The given moment arms and speed differ from the length's derivatives, as fitted ones do."""
    model, path = build_arm(), osim.FunctionBasedPath()

    def make_polynomial(coefficients, dimension, order):
        return osim.MultivariatePolynomialFunction(osim.Vector(coefficients), dimension, order)

    for name in ("shoulder", "elbow"):
        path.appendCoordinatePath(f"/jointset/{name}/{name}0")
    path.setLengthFunction(make_polynomial([0.3, -0.04, 0.005, 0.01, -0.008, 0.003], 2, 2))
    if has_all_functions:
        path.appendMomentArmFunction(make_polynomial([-0.012, 0.007, -0.005], 2, 1))
        path.appendMomentArmFunction(make_polynomial([0.038, -0.01, 0.009], 2, 1))
        path.setLengtheningSpeedFunction(make_polynomial([0.0, -0.04, 0.01, 0.0, 0.0], 4, 1))
    osim.Muscle.safeDownCast(model.updForceSet().get("flexor")).set_path(path)
    return model


def build_expression_arm(expression="-3*x^3 - 0.5*exp(2*(q-0.3)) + tanh(q)*step(q) - 0.2*qdot*(1+cos(q)); x=q/2"):
    model, force = build_arm(), osim.ExpressionBasedCoordinateForce("elbow0", expression)
    force.setName("capsule")
    model.addForce(force)
    return model


def build_body_actuator_arm():
    """Point and torque actuators, with every combination of local and global vectors."""
    model = build_arm(osim.GimbalJoint)
    upper, lower = map(model.getBodySet().get, ("upper", "lower"))
    for index, (is_global, is_point_global) in enumerate([(True, False), (False, True)]):
        torque, point = (
            osim.TorqueActuator(lower, upper, osim.Vec3(0.2, 0.5, 1), is_global),
            osim.PointActuator("lower"),
        )
        point.set_direction(osim.Vec3(1, 0.5, -0.2))
        point.set_point(osim.Vec3(0.05, -0.2, 0.03))
        point.set_force_is_global(is_global)
        point.set_point_is_global(is_point_global)
        for name, actuator, max_force in (("twist", torque, 1.0), ("push", point, 8.0)):
            actuator.setName(f"{name}{index}")
            actuator.set_optimal_force(max_force)
            actuator.setMinControl(-1)
            actuator.setMaxControl(1)
            model.addForce(actuator)
    return model


def build_two_material_arm():
    model = build_contact_arm(smooth=False)
    source = serialize_model(model).decode()
    start, end = (
        source.index("<HuntCrossleyForce::ContactParameters>"),
        source.index("</objects>", source.index("<HuntC")),
    )
    entry = source[start:end]
    floor = (
        entry.replace("floor ball", "floor").replace("300000", "2000000").replace("<dissipation>1<", "<dissipation>3<")
    )
    floor = floor.replace("<viscous_friction>0<", "<viscous_friction>0.3<").replace("0.59999999999999998", "0.4")
    return open_in_opensim((source[:start] + floor + entry.replace("floor ball", "ball") + source[end:]).encode())


def build_braced_arm(kind):
    """A brace on a free joint is tied to the forearm."""
    model = build_arm(osim.GimbalJoint)
    brace, lower = add_body(model, "brace", 1.0), model.getBodySet().get("lower")
    add_joint(model, osim.FreeJoint, "mount", model.getBodySet().get("upper"), brace)
    point_m = osim.Vec3(0.02, -0.2, 0.01)
    if kind == "weld":
        frame = osim.Transform(osim.Rotation(0.3, osim.Vec3(0.6, 0, 0.8)), point_m)
        constraint = osim.WeldConstraint("cuff", lower, frame, brace, frame)
    elif kind == "point":
        constraint = osim.PointConstraint(lower, point_m, brace, point_m)
    else:
        constraint = osim.PointOnLineConstraint(lower, osim.Vec3(1, 0.3, 0.2), point_m, brace, point_m)
    constraint.setName("cuff")
    model.addConstraint(constraint)
    return model


def build_prescribed_arm():
    model = build_arm()
    add_joint(model, osim.PinJoint, "wrist", model.getBodySet().get("lower"), add_body(model, "hand", 1.0))
    coordinate = model.updJointSet().get("wrist").upd_coordinates(0)
    coordinate.setPrescribedFunction(osim.PolynomialFunction(osim.Vector([-4.0, 5.0, 1.0, 0.0])))
    coordinate.setDefaultIsPrescribed(True)
    return model


def add_distant_ground_sphere(source):
    """Return the file with a contact that only OpenSim supports, and that applies the same forces."""
    model = open_in_opensim(source)
    model.addContactGeometry(osim.ContactSphere(0.1, osim.Vec3(-50, 1, 0), model.getGround(), "boulder"))
    next(filter(None, map(osim.HuntCrossleyForce.safeDownCast, list(model.getComponentsList())))).addGeometry("boulder")
    return serialize_model(model)
