"""Every component of an `opensim.Model`, wherever it is in the tree, under a name that is unique within its kind."""

import contextlib
from collections import Counter
from typing import Any

from locomotion.model.description import GROUND
from locomotion.model.opensim_io import downcast, open_in_opensim, opensim

_KINDS = ("Body", "Joint", "Coordinate", "Force", "ContactGeometry", "Marker", "Constraint", "Controller")
_RESERVED_BODY_NAMES = frozenset((GROUND, "com"))  # `com` prefixes the signals of the center of mass


class ComponentIndex:
    """Maps each kind to its components by name, in tree order. It is valid while the model's tree is unchanged."""

    def __init__(self, opensim_model: Any) -> None:
        self.opensim_model = opensim_model
        base_classes = {kind: getattr(opensim(), kind) for kind in _KINDS}
        kinds_by_class: dict[str, str | None] = {}
        by_path: dict[str, dict[str, Any]] = {kind: {} for kind in _KINDS}
        for component in opensim_model.getComponentsList():
            class_name = component.getConcreteClassName()
            if class_name not in kinds_by_class:
                kinds = (kind for kind, base in base_classes.items() if base.safeDownCast(component))
                kinds_by_class[class_name] = next(kinds, None)
            if (kind := kinds_by_class[class_name]) and not _is_loop_body(component, kind):
                by_path[kind][component.getAbsolutePathString()] = downcast(component, base_classes[kind])
        self._names: dict[str, str] = {}
        self._components: dict[str, dict[str, Any]] = {}
        for kind, components in by_path.items():
            self._names |= make_unique_names(list(components), _RESERVED_BODY_NAMES if kind == "Body" else frozenset())
            self._components[kind] = {self._names[path]: component for path, component in components.items()}

    def __getitem__(self, kind: str) -> dict[str, Any]:
        return self._components[kind]

    def get_name(self, component: Any) -> str:
        return self._names[component.getAbsolutePathString()]

    def get_body_name(self, frame: Any) -> str:
        """Return the name of the body, or the ground, that a frame is fixed to."""
        base = frame.findBaseFrame()
        return GROUND if base.getConcreteClassName() == "Ground" else self.get_name(base)

    def find_coordinate(self, opensim_name: str) -> Any:
        """Resolve a property that refers to a coordinate by name, as OpenSim does."""
        return self.opensim_model.getCoordinateSet().get(opensim_name)

    def find_frame(self, opensim_name: str) -> Any:
        """Resolve a property that refers to a frame by its path or, failing that, to a body by name."""
        model = self.opensim_model
        path = opensim_name if model.hasComponent(opensim_name) else f"/bodyset/{opensim_name}"
        return opensim().PhysicalFrame.safeDownCast(model.getComponent(path))

    def restore_rigid_tendons(self, muscle_names: set[str]) -> None:
        """Undo the change of `open_with_elastic_tendons`, before the model is serialized."""
        for name in muscle_names:
            self["Force"][name].set_ignore_tendon_compliance(True)

    def map_state_variables(self) -> dict[str, str]:
        """Return the state field name by state variable path, in OpenSim's order. Call `initSystem` first."""
        suffixes = {"value": "pos", "speed": "vel", "activation": "raw_activation", "fiber_length": "raw_fiber_length"}
        paths, names = self.opensim_model.getStateVariableNames(), {}
        for path in map(paths.get, range(paths.getSize())):
            owner, _, variable = path.rpartition("/")
            names[path] = f"{self._names.get(owner, owner)}.{suffixes.get(variable, variable)}"
        return names


def open_with_elastic_tendons(source: bytes) -> tuple[ComponentIndex, set[str]]:
    """Load and connect a model. Also return its Thelen muscles with a rigid tendon, which is made elastic.

    OpenSim has no rigid tendon for that muscle, and stops building the component tree at the first one.
    """
    opensim_model, changed = open_in_opensim(source), []
    while rigid := [m for m in opensim_model.getThelen2003MuscleList() if m.get_ignore_tendon_compliance()]:
        for muscle in rigid:
            muscle.set_ignore_tendon_compliance(False)
        changed += rigid
        with contextlib.suppress(RuntimeError):  # another branch of the tree can have more
            opensim_model.finalizeFromProperties()
    opensim_model.finalizeFromProperties()  # the constructor only logs an invalid property
    opensim_model.finalizeConnections()
    components = ComponentIndex(opensim_model)
    return components, set(map(components.get_name, changed))


def _is_loop_body(component: Any, kind: str) -> bool:
    """Whether OpenSim split this body from its owner to close a kinematic loop. The owner keeps the total mass."""
    return kind == "Body" and component.getName().startswith(f"{component.getOwner().getName()}_slave_")


def make_unique_names(paths: list[str], reserved: frozenset[str]) -> dict[str, str]:
    """Name each path by its last element. Colliding names take their owners as prefixes, as in `calcn_r_motor`."""
    elements = {path: path.strip("/").split("/") for path in paths}
    names = {path: parts.pop() for path, parts in elements.items()}
    while True:
        counts = Counter(names.values())
        colliding = [path for path, name in names.items() if counts[name] > 1 or name in reserved]
        if not colliding:
            return names
        for path in [path for path in colliding if elements[path]] or colliding[-1:]:
            names[path] = f"{elements[path].pop() if elements[path] else 'model'}_{names[path]}"
