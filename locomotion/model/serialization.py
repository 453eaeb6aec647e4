"""A model's description as JSON, which loads without OpenSim."""

import functools

import pydantic

from locomotion.base_config import BaseConfig
from locomotion.errors import InputError
from locomotion.model.description import Model

SUFFIX = ".json"
_VERSION = 1
"""Increases with each change of the description. A file of another version is read again from its `.osim` content."""


class _Source(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(val_json_bytes="base64", defer_build=True)
    source: bytes


class _Envelope(BaseConfig):
    version: int
    model: _Source


class _File(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64", defer_build=True
    )
    version: int
    model: Model


def encode_model(model: Model) -> bytes:
    return _File.model_construct(version=_VERSION, model=model).model_dump_json().encode()


@functools.lru_cache(maxsize=4)
def decode_model(name: str, content: bytes) -> Model | bytes:
    """Return the description or, if another release wrote it, the content of its `.osim` file."""
    try:
        envelope = _Envelope.model_validate_json(content)
        return _File.model_validate_json(content).model if envelope.version == _VERSION else envelope.model.source
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"]))
        raise InputError(f"{name} is not a file of save_description: {location} {detail['msg']}") from None
