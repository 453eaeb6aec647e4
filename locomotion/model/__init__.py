"""Read an `.osim` into a plain, frozen description."""

from locomotion.model.description import Model
from locomotion.model.read import load_model

__all__ = ["Model", "load_model"]
