"""A musculoskeletal model as plain, frozen data, in SI units with angles in radians."""

import hashlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

GROUND = "ground"
CLOCK = "model_clock"
"""The independent variable of prescribed coordinates. Its field `.pos` is the simulation's time in s."""
CONTACT_CLASS_PATTERN = re.compile("Contact|HuntCrossley|ElasticFoundation|MeyerFregly|HalfSpace")
Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]


@dataclass(frozen=True)
class Pose:
    """A frame's axes (the columns of `rotation`) and origin, in its parent frame."""

    rotation: Matrix = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
    origin_m: Vector = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Curve:
    """A piecewise polynomial of one coordinate, or a constant if it names none.

    There is one more piece than there are breaks. Each is in powers of the distance from its origin.
    """

    coordinate: str | None
    pieces: tuple[tuple[float, ...], ...]
    breaks: tuple[float, ...] = ()
    origins: tuple[float, ...] = (0.0,)

    @cached_property
    def coefficient_tables(self) -> list[tuple[float, ...]]:
        """For each power, its coefficient in each piece."""
        return list(itertools.zip_longest(*self.pieces, fillvalue=0.0))

    @cached_property
    def coefficient_array(self) -> np.ndarray:
        return np.array(self.coefficient_tables)

    @property
    def is_identity(self) -> bool:
        return self.pieces == ((0.0, 1.0),)


@dataclass(frozen=True)
class Coordinate:
    name: str
    default: float
    default_speed: float
    range: tuple[float, float]
    locked: bool
    rotational: bool
    rotation_axis: Vector
    """The child's angular velocity in the world per unit speed of this coordinate, in the default pose."""


@dataclass(frozen=True)
class TransformAxis:
    """A rotation about, or a translation along, a unit axis."""

    axis: Vector
    function: Curve


@dataclass(frozen=True)
class Joint:
    """The transform from `in_parent` to `in_child`: the translations, then body-fixed rotations."""

    name: str
    parent: str
    child: str
    in_parent: Pose
    in_child: Pose
    translations: tuple[TransformAxis, ...]
    rotations: tuple[TransformAxis, ...]
    coordinates: tuple[Coordinate, ...]
    uses_angular_velocity: bool = False
    """Whether the rotational speeds are the angular velocity in the parent frame, not the angles' derivatives."""
    is_reversed: bool = False
    """Whether the file has the parent and the child swapped. The axes are then those of the inverse transform."""

    @property
    def transform_axes(self) -> list[tuple[TransformAxis, bool]]:
        """In the order in which they apply, each with whether it is a rotation."""
        translations, rotations = (
            [(axis, False) for axis in self.translations],
            [(axis, True) for axis in self.rotations],
        )
        return rotations[::-1] + translations if self.is_reversed else translations + rotations

    @property
    def has_ordered_rotations(self) -> bool:
        """Whether coordinate k drives rotation k, for each k."""
        names = [coordinate.name for coordinate in self.coordinates]
        return all(
            rotation.function.coordinate in (None, *names[k : k + 1]) for k, rotation in enumerate(self.rotations)
        )


def find_spanning_tree(joints: Sequence[Joint]) -> dict[str, Joint]:
    """Return, for each body that the ground reaches from parent to child, the joint that reaches it first."""
    tree: dict[str, Joint] = {}
    parents = [GROUND]
    for parent in parents:
        for joint in joints:
            if joint.parent == parent and joint.child != GROUND and joint.child not in tree:
                tree[joint.child] = joint
                parents.append(joint.child)
    return tree


@dataclass(frozen=True)
class Body:
    name: str
    mass_kg: float
    center_m: Vector
    inertia_kg_m2: Matrix
    """The inertia tensor about the center of mass."""
    default_pose: Pose
    """The body's pose in the world when the coordinates have their default values."""


@dataclass(frozen=True)
class Marker:
    name: str
    signal_prefix: str
    """Its name, unless a body or the center of mass has that name."""
    body: str
    location_m: Vector


@dataclass(frozen=True)
class PathPoint:
    body: str
    frame: Pose
    location_m: tuple[Curve, Curve, Curve]
    condition: tuple[str, float, float] | None = None
    """The coordinate, and the range of it within which the point is part of the path."""


@dataclass(frozen=True)
class Wrap:
    """A wrap object, as one path uses it."""

    name: str
    body: str
    frame: Pose
    shape: Literal["cylinder", "sphere", "ellipsoid"]
    radii_m: Vector
    """The extent along each axis of `frame`. A cylinder's axis is z."""
    method: Literal["hybrid", "midpoint"]
    """How an ellipsoid's wrapping plane is selected."""
    quadrant: tuple[int, int] | None
    """The index of an axis and a sign, if the path stays on that side."""
    point_range: tuple[int, int]
    """The indices of the first and the last path point between which the path can wrap."""


@dataclass(frozen=True)
class GeometryPath:
    points: tuple[PathPoint, ...]
    wraps: tuple[Wrap, ...] = ()
    """In the order in which the path passes them."""
    wrap_order: tuple[int, ...] = ()
    """Their indices in the file's order, in which OpenSim solves them."""


Polynomial = tuple[tuple[tuple[int, ...], float], ...]
"""A multivariate polynomial. Each term has the exponent of each variable, and a coefficient."""


@dataclass(frozen=True)
class FunctionPath:
    """A `FunctionBasedPath`, whose polynomials take the coordinates in this order."""

    coordinates: tuple[str, ...]
    length_m: Polynomial
    length_jacobian_m: tuple[Polynomial, ...]
    """Minus the moment arms. A file can give them independently of the length."""
    speed_m_per_s: Polynomial | None
    """Of the positions and then the speeds. If None, the speed follows from the Jacobian."""


AnyPath = GeometryPath | FunctionPath


@dataclass(frozen=True)
class MuscleModel:
    min_fiber_m: float
    activation_time_s: float
    deactivation_time_s: float
    min_activation: float


@dataclass(frozen=True)
class SmoothCurve:
    """A muscle curve as piecewise polynomials: many pieces for float64, and at most 16 for float32."""

    float64_curve: Curve
    float32_curve: Curve


@dataclass(frozen=True)
class Millard(MuscleModel):
    """The parameters of a `Millard2012EquilibriumMuscle`. Lengths, velocities and forces are normalized."""

    active_force: SmoothCurve
    passive_force: SmoothCurve
    velocity_force: SmoothCurve
    tendon_force: SmoothCurve
    damping: float


@dataclass(frozen=True)
class Thelen(MuscleModel):
    """The parameters of a `Thelen2003Muscle`."""

    tendon_strain_at_max_force: float
    passive_strain_at_max_force: float
    active_shape: float
    passive_shape: float
    velocity_shape: float
    max_lengthening_force: float
    linear_velocity_threshold: float


@dataclass(frozen=True)
class DeGroote(MuscleModel):
    """The parameters of a `DeGrooteFregly2016Muscle`."""

    activation_smoothing: float
    active_width_scale: float
    passive_strain_at_max_force: float | None
    """None if the fiber has no passive force."""
    tendon_strain_at_max_force: float
    damping: float


@dataclass(frozen=True)
class Muscle:
    name: str
    path: AnyPath | None
    """None for a muscle that only OpenSim can simulate."""
    attachments: tuple[str, ...]
    """The bodies that it acts on."""
    max_force_n: float
    optimal_fiber_m: float
    tendon_slack_m: float
    pennation_rad: float
    max_speed_fibers_per_s: float
    default_activation: float
    default_fiber_m: float
    resting_fiber_m: float
    """The fiber length that OpenSim's `equilibrateMuscles` computes in the default pose."""
    rigid_tendon: bool
    has_activation_dynamics: bool
    """Whether the activation is a state variable. Otherwise it equals the excitation."""
    muscle_model: Thelen | Millard | DeGroote | None
    """None for a muscle that only OpenSim can simulate."""
    control_range = (0.0, 1.0)


@dataclass(frozen=True)
class BodyLoad:
    """The force of a `PointActuator`, or the torque of a `TorqueActuator`, for each unit of actuation."""

    body: str
    direction: Vector
    direction_frame: str
    """The body, or the ground."""
    point_m: Vector | None
    """None for a torque."""
    point_frame: str
    reaction_body: str
    """The body that gets the opposite torque, or the ground."""


@dataclass(frozen=True)
class Motor:
    """An actuator that is not a muscle. It applies `max_force` at a control of 1."""

    name: str
    coordinate: str | None
    """None for one that has a `path` or a `load`. Only OpenSim can simulate one with none of these."""
    max_force: float
    control_range: tuple[float, float]
    activation_time_s: float | None = None
    default_activation: float = 0.0
    path: AnyPath | None = None
    load: BodyLoad | None = None

    @property
    def has_activation_dynamics(self) -> bool:
        return self.activation_time_s is not None


@dataclass(frozen=True)
class Sphere:
    name: str
    body: str
    center_m: Vector
    radius_m: float


@dataclass(frozen=True)
class Floor:
    """A half-space, in the world's frame. Its body is the ground, or is fixed to it."""

    name: str
    body: str
    origin_m: Vector
    normal: Vector


@dataclass(frozen=True)
class Material:
    stiffness_pa: float
    dissipation_s_per_m: float
    static_friction: float = 0.0
    dynamic_friction: float = 0.0
    viscous_friction_s_per_m: float = 0.0
    transition_speed_m_per_s: float = 0.01
    sphere_deformation: float = 0.5
    """The fraction of the penetration by which the sphere deforms. The other surface takes the rest."""


@dataclass(frozen=True)
class Smoothing:
    """The smoothing parameters of a `SmoothSphereHalfSpaceForce`."""

    epsilon: float
    """Added to the squared penetration and the squared slip speed."""
    per_m: float
    s_per_m: float


@dataclass(frozen=True)
class Contact:
    """Hunt-Crossley contact between the floor and some spheres, usually those of one foot."""

    name: str
    geometry: tuple[Floor | Sphere, ...]
    materials: tuple[Material, ...]
    """For each sphere, its parameters combined with the floor's."""
    smoothing: Smoothing | None = None

    @property
    def floor(self) -> Floor:
        return next(shape for shape in self.geometry if isinstance(shape, Floor))

    @property
    def spheres(self) -> list[Sphere]:
        return [shape for shape in self.geometry if isinstance(shape, Sphere)]


@dataclass(frozen=True)
class Obstacles:
    """Spheres fixed in the plane z = 0 that collide with the feet. Their positions are per environment."""

    count: int
    radius_m: float
    material: Material

    @property
    def field_names(self) -> list[tuple[str, str]]:
        """The field names of each obstacle's x and y."""
        return [(f"obstacle{index}.x", f"obstacle{index}.y") for index in range(self.count)]


@dataclass(frozen=True)
class Limit:
    """A `CoordinateLimitForce`, whose stiffness and damping blend in over `transition`."""

    name: str
    coordinate: str
    lower: float
    upper: float
    lower_stiffness: float
    upper_stiffness: float
    damping: float
    transition: float


@dataclass(frozen=True)
class Spring:
    name: str
    coordinate: str
    stiffness: float
    rest_position: float
    damping: float


@dataclass(frozen=True)
class ExpressionForce:
    """An `ExpressionBasedCoordinateForce`."""

    name: str
    coordinate: str
    expression: str
    """In OpenSim's syntax, of `q` and `qdot`."""


@dataclass(frozen=True)
class PathSpring:
    """A `PathSpring` or a `Ligament`. It has no tension at or below its rest length."""

    name: str
    path: AnyPath
    rest_length_m: float
    max_force_n: float
    force_length: Curve
    """The elastic tension as a fraction of `max_force_n`, against the length as a multiple of `length_unit_m`."""
    length_unit_m: float
    dissipation_s_per_m: float = 0.0


@dataclass(frozen=True)
class Bushing:
    """A `BushingForce`. Its six values are for the body-fixed x, y and z rotations, and then the translations."""

    name: str
    bodies: tuple[str, str]
    frames: tuple[Pose, Pose]
    stiffness: tuple[float, ...]
    damping: tuple[float, ...]


Force = Muscle | Motor | Contact | Limit | Spring | ExpressionForce | PathSpring | Bushing


@dataclass(frozen=True)
class Coupler:
    """A `CoordinateCouplerConstraint` with one independent coordinate, or a coordinate that `CLOCK` prescribes."""

    name: str
    dependent: str
    independent: str
    function: Curve


@dataclass(frozen=True)
class FrameConstraint:
    """A weld, point or point-on-line constraint, which keeps the second frame from moving in the first."""

    name: str
    bodies: tuple[str, str]
    frames: tuple[Pose, Pose]
    axes: tuple[int, ...]
    """The constrained components of a spatial vector in the first frame: 0 to 2 rotate, and 3 to 5 translate."""


@dataclass(frozen=True)
class Parameter:
    """A model parameter that has one value per environment."""

    name: str
    unit: str
    default: float
    """The value in the model's file."""
    range: tuple[float, float] | None
    """The bounds of a uniform sample for each episode. If None, the task sets the value."""
    observed: bool = False


@dataclass(frozen=True)
class Model:
    name: str
    gravity_m_per_s2: Vector
    bodies: tuple[Body, ...]
    joints: tuple[Joint, ...]
    forces: tuple[Force, ...]
    markers: tuple[Marker, ...]
    unsupported: tuple[str, ...]
    """The components, as "name (cause)", that the fast engine cannot simulate."""
    source: bytes = field(repr=False)
    """The `.osim` file, so that OpenSim can load the same model in any process."""
    couplers: tuple[Coupler, ...] = ()
    """Each comes after the one that drives its independent coordinate, if any does."""
    frame_constraints: tuple[FrameConstraint, ...] = ()
    obstacles: Obstacles | None = None
    parameters: tuple[Parameter, ...] = ()
    other_forces: tuple[tuple[str, str], ...] = ()
    """The name and the OpenSim class of each unsupported force that is not an actuator."""
    skipped_components: tuple[str, ...] = ()
    """The components of the file that OpenSim does not load, so that neither engine can simulate the model."""
    floor_offset_m: float = 0.0
    """The vertical shift of the default pose that makes the model stand on its floor."""
    roles: tuple[tuple[str, str], ...] = ()
    """The user's assignments, as pairs of a role and a component name."""

    @property
    def checksum(self) -> str:
        """The SHA-256 of `source`."""
        return hashlib.sha256(self.source).hexdigest()

    @cached_property
    def coordinates(self) -> dict[str, Coordinate]:
        return {coordinate.name: coordinate for joint in self.joints for coordinate in joint.coordinates}

    @cached_property
    def free_coordinates(self) -> list[str]:
        return [name for name, coordinate in self.coordinates.items() if not coordinate.locked]

    @cached_property
    def muscles(self) -> list[Muscle]:
        return [force for force in self.forces if isinstance(force, Muscle)]

    @cached_property
    def motors(self) -> list[Motor]:
        return [force for force in self.forces if isinstance(force, Motor)]

    @cached_property
    def actuators(self) -> list[Muscle | Motor]:
        """The muscles and motors, in the order of an action."""
        return [force for force in self.forces if isinstance(force, Muscle | Motor)]

    @cached_property
    def contacts(self) -> list[Contact]:
        return [force for force in self.forces if isinstance(force, Contact)]

    @property
    def has_ground_contact(self) -> bool:
        return bool(self.contacts) or any(CONTACT_CLASS_PATTERN.search(kind) for _, kind in self.other_forces)

    @cached_property
    def limits(self) -> list[Limit]:
        return [force for force in self.forces if isinstance(force, Limit)]

    @cached_property
    def springs(self) -> list[Spring]:
        return [force for force in self.forces if isinstance(force, Spring)]

    @cached_property
    def expression_forces(self) -> list[ExpressionForce]:
        return [force for force in self.forces if isinstance(force, ExpressionForce)]

    @cached_property
    def has_clock(self) -> bool:
        return any(coupler.independent == CLOCK for coupler in self.couplers)

    @cached_property
    def path_springs(self) -> list[PathSpring]:
        return [force for force in self.forces if isinstance(force, PathSpring)]

    @cached_property
    def bushings(self) -> list[Bushing]:
        return [force for force in self.forces if isinstance(force, Bushing)]

    @cached_property
    def paths(self) -> dict[str, AnyPath]:
        """By the name of each force that acts along one."""
        return {x.name: x.path for x in self.forces if isinstance(x, Muscle | Motor | PathSpring) and x.path}

    @cached_property
    def body_by_name(self) -> dict[str, Body]:
        return {body.name: body for body in self.bodies}

    def get_children(self, body: str) -> list[str]:
        """Return the body's children in the spanning tree, which leaves out the joints that close a loop."""
        return [child for child, joint in self.parent_joints.items() if joint.parent == body]

    @cached_property
    def parent_joints(self) -> dict[str, Joint]:
        return find_spanning_tree(self.joints)

    def get_role_members(self, role: str) -> list[str]:
        return [component for assigned_role, component in self.roles if assigned_role == role]

    def get_joint_chain(self, body: str) -> list[Joint]:
        """Return the joints from the ground to the body."""
        chain: list[Joint] = []
        while joint := self.parent_joints.get(body):
            chain, body = [joint, *chain], joint.parent
        return chain

    def get_subtree(self, body: str) -> list[Body]:
        """Return the body and its descendants."""
        return [other for other in self.bodies if other.name == body or body in self._ancestors[other.name]]

    @cached_property
    def _ancestors(self) -> dict[str, set[str]]:
        return {body.name: {joint.parent for joint in self.get_joint_chain(body.name)} for body in self.bodies}

    @cached_property
    def pelvis(self) -> str:
        """The body named so if the tree forks there, or else the first fork; in a plain chain, the first body."""
        named = [name for name in self.body_by_name if name.lower() == "pelvis" and len(self.get_children(name)) > 1]
        first = body = max(self.get_children(GROUND), key=lambda child: len(self.get_subtree(child)))
        while len(self.get_children(body)) == 1:
            (body,) = self.get_children(body)
        return (*self.get_role_members("pelvis"), *named, body if self.get_children(body) else first)[0]

    @cached_property
    def root_joints(self) -> list[Joint]:
        """The joints between the ground and the pelvis, usually one."""
        return self.get_joint_chain(self.pelvis)

    @cached_property
    def root_coordinates(self) -> list[str]:
        return [coordinate.name for joint in self.root_joints for coordinate in joint.coordinates]

    @cached_property
    def root_translations(self) -> dict[str, str]:
        """The free coordinate that translates the pelvis along each world axis, where there is one."""
        default_poses, translations = {body.name: body.default_pose for body in self.bodies}, {}
        for joint in self.root_joints:
            axes = np.array(default_poses.get(joint.parent, Pose()).rotation) @ joint.in_parent.rotation
            for translation in () if joint.is_reversed else joint.translations:
                direction, name = axes @ translation.axis, translation.function.coordinate
                if (
                    direction.max() > 1 - 1e-6
                    and translation.function.is_identity
                    and name
                    and name in self.free_coordinates
                ):
                    translations["xyz"[direction.argmax()]] = name
        return dict(sorted(translations.items()))

    @property
    def mass_kg(self) -> float:
        return sum(body.mass_kg for body in self.bodies)

    @property
    def parameter_defaults(self) -> dict[str, float]:
        """The default value of each per-environment parameter, by field name."""
        settings = {parameter.name: parameter.default for parameter in self.parameters}
        for x, y in self.obstacles.field_names if self.obstacles else ():
            settings |= {x: 0.0, y: -1.0}
        return settings

    def get_default_state(self, *, equilibrated: bool = True) -> dict[str, float]:
        """Return the default state. Its keys, in order, are the state fields of both engines.

        The muscle fields are raw: OpenSim clamps them before use, so they can exceed their bounds.
        """
        state = {f"{name}.pos": self.coordinates[name].default for name in self.free_coordinates}
        state |= {f"{name}.vel": self.coordinates[name].default_speed for name in self.free_coordinates}
        state |= {
            f"{component.name}.raw_activation": component.default_activation
            for component in self.actuators
            if component.has_activation_dynamics
        }
        state |= {f"{CLOCK}.pos": 0.0} if self.has_clock else {}
        return state | {
            f"{muscle.name}.raw_fiber_length": muscle.resting_fiber_m if equilibrated else muscle.default_fiber_m
            for muscle in self.muscles
            if not muscle.rigid_tendon
        }
