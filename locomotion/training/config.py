"""The config of a training run."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import Field, PrivateAttr, model_validator

from locomotion.algorithms.config import (
    AlgorithmConfig,
    DDPGConfig,
    SHACConfig,
    TrajectoryOptimizationConfig,
)
from locomotion.base_config import BaseConfig
from locomotion.engine import DEFAULT_SUBSTEP_S, STEP_S, EngineName
from locomotion.engine.compiled_engine import SUBSTEP_RANGE_S
from locomotion.mdp.features import Feature, TermLike, to_user_terms
from locomotion.mdp.initial_actions import GaitSeed
from locomotion.mdp.observations.preprocessing import PreprocessingConfig
from locomotion.mdp.user_terms import UserTerm
from locomotion.tasks import AnyTaskConfig, ProstheticsConfig
from locomotion.tasks.training_task import TrainingTaskConfig
from locomotion.training.curriculum import Stage, resolve_stages

VERSION = 4
MAX_SEED = 2**32 - 1
MAX_TAPED_SUBSTEPS = 4_000_000  # about 3 GB for the challenge's model


class EvaluationConfig(BaseConfig):
    """Noise-free evaluations, which select the best policy and provide the learning curve."""

    count: int = Field(default=40, ge=1, le=100_000)
    """The number of evaluations. A timed run adds more if needed, so that they are at most a minute apart."""
    episodes: int = Field(default=128, ge=1, le=16_384)
    start_noise: float = Field(default=1.0, ge=0, le=10)
    engine: EngineName = "fast"
    stop_score: float | None = None
    """Stop the run when an evaluation reaches this score."""
    metric: str = "score"
    """What selects the best policy: `score`, the last stage's `reward`, or the mean of a reward term or a feature."""
    select_after_share: float = Field(default=0.0, ge=0, le=1)
    """A policy from after this fraction of the budget ranks above every earlier one."""


class WorkerConfig(BaseConfig):
    """Asynchronous DDPG: each worker collects and learns by itself, and sends its parameter deltas to be merged."""

    count: int = Field(default=2, ge=1, le=4096)
    address: str | None = None
    """A Ray cluster's `host:port`. Without it, the workers are local processes."""
    engines: tuple[EngineName, ...] = ()
    """Assigned to the workers in rotation. By default, all use the config's engine."""
    opensim_walkers: int = Field(default=1, ge=1, le=256)
    """The number of environments of each worker on OpenSim. A worker on the fast engine has the config's `walkers`."""
    steps_per_round: int = Field(default=10, ge=1, le=10_000)
    """The number of a worker's iterations between syncs."""
    patience_s: float = Field(default=300.0, gt=0)
    """The timeout for one sync, after which the worker is replaced."""


class LoadConfig(BaseConfig):
    """What a run is initialized from. Each is a run directory or, for the actor, a policy file or bundled name."""

    policy: str | None = None
    """Both the actor's weights and its normalizer."""
    actor_weights: str | None = None
    actor_scaling: str | None = None
    critic_weights: str | None = None
    critic_scaling: str | None = None


class Config(BaseConfig):
    version: int = Field(default=VERSION, ge=1)
    minutes: float = Field(default=10.0, gt=0, le=100_000)
    """The budget of wall time, including set-up."""
    steps: int | None = Field(default=None, ge=1)
    """If set, the budget is instead this number of 10 ms steps, summed over the environments."""
    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    engine: EngineName = "fast"
    substep_s: float = Field(default=DEFAULT_SUBSTEP_S, ge=SUBSTEP_RANGE_S[0], le=SUBSTEP_RANGE_S[1])
    """The fast engine's substep in training. Evaluations use the default substep."""
    walkers: int = Field(default=256, ge=1, le=65_536)
    """The number of parallel environments."""
    threads: int | None = Field(default=None, ge=1, le=1024)
    """The number of threads. The default is one per core, up to four."""
    device: str = Field(default="cpu", pattern=r"^(cpu|cuda(:[0-9]{1,2})?)$")
    """`cpu`, `cuda` or `cuda:N`: the device of the networks, the environments and the replay buffer."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision of the hidden layers in training. `auto` selects bfloat16 if the device supports it."""
    checkpoint_s: float = Field(default=30.0, ge=0, le=60)
    """The interval between checkpoints."""
    mirror: bool = False
    """Also learn from the left-right mirror images of transitions."""
    task: AnyTaskConfig = ProstheticsConfig()
    processing: PreprocessingConfig = PreprocessingConfig()
    gait_seed: GaitSeed | None = None
    seed_search: TrajectoryOptimizationConfig | None = None
    """The search is skipped on OpenSim, when an actor is loaded, and when there is a `gait_seed`."""
    practice: TrainingTaskConfig = TrainingTaskConfig()
    stages: tuple[Stage, ...] = ()
    trials: EvaluationConfig = EvaluationConfig()
    learner: Annotated[AlgorithmConfig, Field(discriminator="name")] = DDPGConfig()
    workers: WorkerConfig | None = None
    load: LoadConfig = LoadConfig()
    _user_terms: tuple[UserTerm, ...] = PrivateAttr(())

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.workers and self.learner.name != "ddpg":
            raise ValueError("workers are for the ddpg learner")
        if self.processing.on_off and self.learner.name != "ppo":
            raise ValueError("processing.on_off is for the ppo learner")
        if isinstance(self.learner, SHACConfig):
            horizon = max(settings.horizon for settings in resolve_stages(self.learner, self.stages, "learner"))
            self._validate_tape_size(self.walkers * horizon * self.processing.frame_skip, "the shac learner")
            if self.engine != "fast":
                raise ValueError("the shac learner needs the fast engine")
        elif any(stage.learner for stage in self.stages):
            raise ValueError("a stage can change only the shac learner")
        if self.seed_search:
            self._validate_tape_size(self.seed_search.candidates * self.seed_search.steps, "seed_search")
        resolve_stages(self.practice, self.stages, "practice")
        return self

    def _validate_tape_size(self, steps: int, caller_name: str) -> None:
        if (substeps := steps * (STEP_S / self.substep_s + 1)) > MAX_TAPED_SUBSTEPS:
            raise ValueError(
                f"{caller_name} would store {substeps:,.0f} substeps in memory, and the limit is "
                f"{MAX_TAPED_SUBSTEPS:,}. Use fewer walkers or steps, or a longer substep"
            )

    def at_stage(self, stage: int) -> Self:
        """Return the config with the `practice` and `learner` that apply after `stage` stages have started."""
        practice, learner = (
            resolve_stages(self.practice, self.stages, "practice"),
            resolve_stages(self.learner, self.stages, "learner"),
        )
        return self.model_copy(update={"practice": practice[stage], "learner": learner[stage]})

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))

    @property
    def user_terms(self) -> tuple[UserTerm, ...]:
        """The user's features, terminations and controllers whose functions it has."""
        terms = (*self.processing.features, *self._user_terms, *self.task.user_terms)
        return tuple({term.name: term for term in terms if term.is_defined}.values())

    def with_definitions(self, terms: Sequence[UserTerm]) -> Self:
        """Return a copy in which the terms that it names have their functions."""
        config = self.model_copy(
            update={"processing": self.processing.with_definitions(terms), "task": self.task.with_definitions(terms)}
        )
        config._user_terms = tuple(term for term in terms if isinstance(term, Feature) and not term.observed)
        return config

    def with_features(self, features: Iterable[TermLike]) -> Self:
        """Resolve the terms that it names. Append other features to the observation, and terminations to the task."""
        terms = to_user_terms(features)
        config = self.model_copy(
            update={"processing": self.processing.with_user_terms(terms), "task": self.task.with_user_terms(terms)}
        )
        return config.with_definitions([*self._user_terms, *terms])
