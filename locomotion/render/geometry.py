"""A model's visual geometry: each body's mesh, and the body transforms and muscle paths in a pose.

OpenSim computes the pose, so every joint, muscle and wrap object that it supports is rendered correctly.
"""

import functools
import threading
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from locomotion.model.components import open_with_elastic_tendons
from locomotion.model.description import Body, Model
from locomotion.model.legs import find_prosthesis
from locomotion.model.opensim_io import get_model_directory, opensim
from locomotion.render.meshes import (
    CYLINDER,
    ELLIPSOID,
    Mesh,
    make_segment_transforms,
    make_sphere_transforms,
    merge_meshes,
    read_mesh,
)

_LIMB_RADIUS_M, _JOINT_RADIUS_M, _TISSUE_DENSITY_KG_PER_M3 = 0.016, 0.028, 1000.0
_ARC_POINT_COUNT = 3


class ModelGeometry:
    def __init__(self, model: Model) -> None:
        self._description, self._lock = model, threading.Lock()
        self._components, _ = open_with_elastic_tendons(model.source)
        self._model = self._components.opensim_model
        self._state = self._model.initSystem()
        self._coordinates = self._components["Coordinate"]
        for coordinate in self._coordinates.values():
            coordinate.setLocked(self._state, False)
            coordinate.setClamped(self._state, False)
        self._bodies = [self._components["Body"][body.name] for body in model.bodies]
        paths = (self._components["Force"][muscle.name].getPath() for muscle in model.muscles)
        self._paths = list(map(opensim().GeometryPath.safeDownCast, paths))
        self.body_meshes = self._build_body_meshes()
        """Meshes by body name, in the body's frame. Bodies without geometry are omitted."""

    def compute_pose(self, positions: Mapping[str, float]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the body transforms, shape (bodies, 3, 4), and each muscle's world points, shape (points, 3)."""
        with self._lock:  # environments in different threads share one instance per model
            return self._compute_pose(self._state, positions)

    def _compute_pose(self, state: Any, positions: Mapping[str, float]) -> tuple[np.ndarray, list[np.ndarray]]:
        for name, coordinate in self._coordinates.items():
            coordinate.setValue(state, positions.get(name, self._description.coordinates[name].default), False)
        self._model.realizePosition(state)
        transforms = np.array([_convert_transform(body.getTransformInGround(state)) for body in self._bodies])
        path_points_m = []
        for path in self._paths:
            points = path.getCurrentPath(state) if path else None
            locations = (
                [x for k in range(points.getSize()) for x in _locate_path_point(points.get(k), state)] if points else []
            )
            path_points_m.append(np.array([(p.get(0), p.get(1), p.get(2)) for p in locations] or [(0.0, 0.0, 0.0)]))
        return transforms, path_points_m

    def _build_body_meshes(self) -> dict[str, Mesh]:
        meshes: dict[str, list[Mesh | None]] = {}
        for component in filter(None, map(opensim().Mesh.safeDownCast, self._model.getComponentsList())):
            frame, mesh = component.getFrame(), self._load_mesh(component.get_mesh_file())
            scale = [*component.get_scale_factors().to_numpy(), 1]
            transform = _convert_transform(frame.findTransformInBaseFrame()) * scale
            meshes.setdefault(self._components.get_body_name(frame), []).append(
                mesh.apply_transform(transform) if mesh else None
            )
        body_meshes, any_found = {}, any(map(any, meshes.values()))
        for body in self._description.bodies:
            if found := list(filter(None, meshes.get(body.name, []))):
                body_meshes[body.name] = merge_meshes(found)
            elif body.name in meshes or not any_found or body.name in find_prosthesis(self._description):
                body_meshes[body.name] = _build_fallback_mesh(self._description, body)
        return body_meshes

    def _load_mesh(self, file: str) -> Mesh | None:
        """Look up by base name only, so that an untrusted model cannot embed an arbitrary file in an HTML page."""
        model_directory = Path(self._description.name).parent
        directories = [model_directory, model_directory / "Geometry"] if Path(self._description.name).is_file() else []
        paths = (
            directory / PureWindowsPath(file).name for directory in [*directories, get_model_directory() / "Geometry"]
        )
        return next((read_mesh(path) for path in paths if path.is_file()), None)


get_model_geometry = functools.lru_cache(maxsize=4)(ModelGeometry)


def _locate_path_point(point: Any, state: Any) -> list[Any]:
    """Return its location in the world. Where a path leaves a wrap object, a few points of the arc come first."""
    location, wrap_point = point.getLocationInGround(state), opensim().PathWrapPoint.safeDownCast(point)
    if not wrap_point or (count := wrap_point.getWrapPath(state).getSize()) < 3:
        return [location]
    indices = np.linspace(0, count - 1, _ARC_POINT_COUNT + 2)[1:-1].round().astype(int).tolist()
    frame, arc = wrap_point.getParentFrame(), wrap_point.getWrapPath(state)
    return [*(frame.findStationLocationInGround(state, arc.get(index)) for index in indices), location]


def _convert_transform(transform: Any) -> np.ndarray:
    rotation, origin = transform.R(), transform.p()
    return np.array([[*(rotation.get(row, column) for column in range(3)), origin.get(row)] for row in range(3)])


def _build_fallback_mesh(model: Model, body: Body) -> Mesh:
    """Build primitives from the body's joint to its child joints and contact spheres, or past its center of mass."""
    start_m = np.array(next(joint.in_child.origin_m for joint in model.joints if joint.child == body.name))
    center_m = np.array(body.center_m)
    ends_m = [np.array(joint.in_parent.origin_m) for joint in model.joints if joint.parent == body.name]
    ends_m += [np.array(s.center_m) for contact in model.contacts for s in contact.spheres if s.body == body.name]
    # A translating joint, such as a knee, has no fixed position on its parent.
    ends_m = [end_m for end_m in ends_m if np.linalg.norm(end_m - start_m) > _JOINT_RADIUS_M]
    ends_m = ends_m or [start_m + 2.2 * (center_m - start_m)]
    span_m = max(ends_m, key=lambda end_m: float(np.linalg.norm(end_m - start_m))) - start_m
    length_m = max(float(np.linalg.norm(span_m)), _JOINT_RADIUS_M)
    radius_m = min(0.5 * np.sqrt(body.mass_kg / _TISSUE_DENSITY_KG_PER_M3 / length_m / 2), length_m / 2)
    return merge_meshes(
        [
            ELLIPSOID.apply_transform(make_sphere_transforms(start_m, _JOINT_RADIUS_M)),
            ELLIPSOID.apply_transform(make_segment_transforms(start_m, start_m + span_m, radius_m)),
            *(CYLINDER.apply_transform(make_segment_transforms(start_m, end_m, _LIMB_RADIUS_M)) for end_m in ends_m),
        ]
    )
