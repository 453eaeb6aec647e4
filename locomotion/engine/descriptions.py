"""Save a validated description of a model, for machines without OpenSim."""

import os
from pathlib import Path

from locomotion.engine.compiled_engine import SUBSTEP_RANGE_S
from locomotion.engine.validation import validate_model
from locomotion.io.atomic import write_bytes
from locomotion.io.output_paths import validate_output_path
from locomotion.model import Model, load_model
from locomotion.model.serialization import SUFFIX, encode_model


def save_description(
    model: str | os.PathLike[str] | Model, out: str | os.PathLike[str], *, overwrite: bool = False
) -> Path:
    """Write a `.json` file that the fast engine loads as it does the model. Raise if the two engines disagree on it."""
    path, model = validate_output_path(out, [SUFFIX], overwrite), load_model(model)
    validate_model(model, SUBSTEP_RANGE_S[0])
    write_bytes(path, encode_model(model), overwrite=overwrite)
    return path
