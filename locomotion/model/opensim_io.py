"""Locate the bundled `.osim` files, and load and serialize models with OpenSim."""

import functools
import importlib.util
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from locomotion.errors import InputError

BUNDLED = {
    "3d-prosthetic": "gait14dof22musc_pros_20180507.osim",
    "3d": "gait14dof22musc_20170320.osim",
    "2d-prosthetic": "gait14dof22musc_planar_pros_20180507.osim",
    "2d": "gait14dof22musc_planar_20170320.osim",
    "above-knee": "gait14dof22musc_pros_20180507.osim",  # `derive_above_knee_source` edits it
    "run": "gait9dof18musc.osim",
}
_MISSING_PACKAGE = (
    "{} is not installed. Install it or, on a machine that has it, call "
    "locomotion.save_description(MODEL, 'model.json'), and give that file as the model here"
)
_registry_lock = threading.Lock()


def get_model_directory() -> Path:
    """Return osim-rl's model directory without importing the package, which would import the retired `gym`."""
    package = importlib.util.find_spec("osim")
    if package is None or package.origin is None:
        raise InputError(_MISSING_PACKAGE.format("osim-rl, which has the challenge's models,"))
    return Path(package.origin).parent / "models"


def has_opensim() -> bool:
    return importlib.util.find_spec("opensim") is not None


@functools.cache
def opensim() -> Any:
    """Import `opensim` lazily, with its console logging and its `opensim.log` file disabled."""
    if not has_opensim():
        raise InputError(_MISSING_PACKAGE.format("OpenSim"))
    import opensim

    opensim.Logger.removeFileSink()
    opensim.Logger.setLevelString("off")
    return opensim


def make_load_error(name: str, error: RuntimeError) -> InputError:
    cause = " ".join(str(error).rpartition("': ")[2].split())
    if unknown := re.search(r"object type '\{?(.*?)\}?' is not a registered", cause):
        cause = f"it has a {unknown[1]}, a type that this OpenSim build lacks"
    return InputError(f"OpenSim cannot load the model {name}: {cause}")


def downcast(component: Any, fallback_class: Any = None) -> Any:
    """Return the component as its concrete class, or as `fallback_class` if that class has no Python binding."""
    return getattr(opensim(), component.getConcreteClassName(), fallback_class or opensim().OpenSimObject).safeDownCast(
        component
    )


def open_in_opensim(source: bytes) -> Any:
    """Load the content of an `.osim` file as an `opensim.Model`, with no effect on models that are loaded later."""
    with tempfile.TemporaryDirectory() as directory, _restore_registered_defaults(source) as has_defaults:
        path = Path(directory, "model.osim")
        path.write_bytes(source)
        opensim_model = opensim().Model(str(path))
    if has_defaults:  # OpenSim serializes neither <defaults> nor the values that came from it
        opensim_model.setAllPropertiesUseDefault(False)
    return opensim_model


@contextmanager
def _restore_registered_defaults(source: bytes) -> Iterator[bool]:
    """Undo the process-wide registration of the file's `<defaults>`. Yield whether it has any."""
    registry = opensim().OpenSimObject
    defaults = source.partition(b"<defaults")[2].rpartition(b"</defaults")[0]
    with _registry_lock:
        instances = (
            registry.getDefaultInstanceOfType(tag.decode()) for tag in set(re.findall(rb"<([\w:]+)", defaults))
        )
        originals = [instance.clone() for instance in instances if instance is not None]
        try:
            yield bool(originals)
        finally:
            for original in originals:
                registry.registerType(original)


def serialize_model(opensim_model: Any) -> bytes:
    """Return the `.osim` file of an `opensim.Model`."""
    opensim_model.finalizeConnections()
    with tempfile.TemporaryDirectory() as directory:
        opensim_model.printToXML(str(Path(directory, "model.osim")))
        return Path(directory, "model.osim").read_bytes()


def scale_mass(body: Any, scale: float) -> None:
    """Multiply the mass and the inertia of an `opensim.Body`."""
    body.setInertia(opensim().Inertia(*(body.get_inertia().get(index) * scale for index in range(6))))
    body.setMass(body.getMass() * scale)
