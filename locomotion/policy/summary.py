"""Streaming counts, means and variances that add exactly, in any order."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class RunningMeanVariance:
    """Of numbers, or elementwise of vectors."""

    count: int = 0
    mean: Any = 0.0
    variance: Any = 0.0

    @staticmethod
    def from_samples(samples: Any) -> "RunningMeanVariance":
        """The samples lie along the first axis."""
        if not len(samples):
            return RunningMeanVariance()
        is_on_gpu = getattr(samples, "is_cuda", False)  # then only the result is copied
        samples = samples.double() if is_on_gpu else np.asarray(samples).astype(float, copy=False)
        mean = samples.sum(0) / len(samples)
        moments = (mean, ((samples - mean) ** 2).sum(0) / len(samples))
        return RunningMeanVariance(len(samples), *(x.cpu().numpy()[()] if is_on_gpu else x for x in moments))

    def __add__(self, other: "RunningMeanVariance") -> "RunningMeanVariance":
        if not self.count or not other.count:
            return self if self.count else other
        fraction, difference = other.count / (self.count + other.count), other.mean - self.mean
        variance = (
            (1 - fraction) * self.variance + fraction * other.variance + fraction * (1 - fraction) * difference**2
        )
        return RunningMeanVariance(self.count + other.count, self.mean + fraction * difference, variance)

    @property
    def std(self) -> Any:
        return np.sqrt(self.variance)

    def to_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "mean": np.asarray(self.mean).tolist(),
            "variance": np.asarray(self.variance).tolist(),
        }

    @staticmethod
    def from_dict(values: dict[str, Any]) -> "RunningMeanVariance":
        return RunningMeanVariance(values["count"], np.array(values["mean"])[()], np.array(values["variance"])[()])


@dataclass(frozen=True)
class Mergeable:
    """A record whose sum is fieldwise."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, part.name) + getattr(other, part.name) for part in fields(self)))


@dataclass(frozen=True)
class Summary(Mergeable):
    """Statistics of the score. Unfinished episodes count only toward the step reward."""

    step_reward: RunningMeanVariance = field(default_factory=RunningMeanVariance)
    """For one action, summed over its frames."""
    episode_return: RunningMeanVariance = field(default_factory=RunningMeanVariance)
    episode_length: RunningMeanVariance = field(default_factory=RunningMeanVariance)
    """In 10 ms steps."""

    def to_json(self) -> str:
        return json.dumps({name: statistics.to_dict() for name, statistics in vars(self).items()})

    @staticmethod
    def from_json(text: str) -> "Summary":
        return Summary(**{name: RunningMeanVariance.from_dict(values) for name, values in json.loads(text).items()})

    def __str__(self) -> str:
        return "\n".join(
            f"{name.replace('_', ' '):15}"
            + (f"{part.mean:,.2f} ± {part.std:,.2f} over {part.count:,}" if part.count else "none yet")
            for name, part in vars(self).items()
        )
