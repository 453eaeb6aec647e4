"""Each task, as a short list of terms."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Discriminator, Tag

from locomotion.tasks.config import TaskConfig
from locomotion.tasks.custom import CustomTaskConfig
from locomotion.tasks.obstacle_course import ObstacleCourseConfig
from locomotion.tasks.prosthetics import ProstheticsConfig
from locomotion.tasks.track import TrackConfig
from locomotion.tasks.walk import WalkConfig

__all__ = ["AnyTaskConfig", "ObstacleCourseConfig", "ProstheticsConfig", "TaskConfig", "parse_task_config"]

BUILT_IN_TASKS: dict[str, type[TaskConfig]] = {
    "prosthetics": ProstheticsConfig,
    "run": ObstacleCourseConfig,
    "walk": WalkConfig,
    "track": TrackConfig,
}


def _get_tag(value: Any) -> str:
    name = value.get("name") if isinstance(value, Mapping) else getattr(value, "name", None)
    return name if isinstance(name, str) and name in BUILT_IN_TASKS else "custom"


AnyTaskConfig = Annotated[
    Annotated[ProstheticsConfig, Tag("prosthetics")]
    | Annotated[ObstacleCourseConfig, Tag("run")]
    | Annotated[WalkConfig, Tag("walk")]
    | Annotated[TrackConfig, Tag("track")]
    | Annotated[CustomTaskConfig, Tag("custom")],
    Discriminator(_get_tag),
]


def parse_task_config(values: Mapping[str, Any], source: str) -> Any:
    """Return an `AnyTaskConfig`, of the type that `values["name"]` selects."""
    return BUILT_IN_TASKS.get(_get_tag(values), CustomTaskConfig).parse(values, source)
