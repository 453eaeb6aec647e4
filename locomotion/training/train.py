"""Train a policy in one call."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from locomotion.algorithms.adam import DivergedError
from locomotion.compiler.backends.cuda.driver import get_torch_device
from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.errors import InputError, validate_integer, validate_type
from locomotion.interrupts import handle_signal, interrupt_on_sigterm
from locomotion.mdp.features import TermLike, to_user_terms
from locomotion.model.joint_limits import list_unlimited_coordinates
from locomotion.model.legs import find_legs
from locomotion.model.opensim_io import BUNDLED
from locomotion.policy.policy import Policy
from locomotion.tasks.training_task import validate_reward_names
from locomotion.training.config import MAX_SEED, Config
from locomotion.training.config_file import load_config, normalize_overrides
from locomotion.training.display import Display
from locomotion.training.resuming import resolve_resumed_config
from locomotion.training.run_directory import REPLAY_FILE, Metrics, has_checkpoint, validate_output_directory
from locomotion.training.runner import Runner

_MAX_DEFAULT_THREADS = 4  # the networks are too small to benefit from more


@dataclass(frozen=True)
class TrainingResult:
    folder: Path
    """The run's output directory."""
    policy: Policy
    """The policy with the best evaluation score."""
    metrics: list[Metrics]
    """One row per evaluation."""
    interrupted: bool

    def __repr__(self) -> str:
        last, status = self.metrics[-1], "Interrupted after" if self.interrupted else "Trained for"
        return f"{status} {last['minutes']:.1f} minutes; best score {last['best_score']:,.1f}; saved in {self.folder}"


def train(
    config: str | os.PathLike[str] | Config | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    features: Iterable[TermLike] = (),
    resume: bool = False,
    progress: bool = True,
    after_trial: Callable[[Runner], None] | None = None,
) -> TrainingResult:
    """Train a policy, and save the best one in the directory `out`: by default, a new one in `runs`.

    The default config is `prosthetics` or, when resuming, the run's own. `overrides` change it by dotted key.
    `features` are the user's features, which are added to the observation, terminations and device controllers.
    Ctrl-C or SIGTERM ends the run early and saves its state.
    """
    start_time_s, overrides = time.monotonic(), normalize_overrides(overrides)
    validate_type("out", out, str | os.PathLike | None, "a path")
    validate_type("features", features, Iterable, "a list of features")
    validate_type("after_trial", after_trial, Callable | None, "a function")
    if minutes is not None:
        overrides |= {"minutes": minutes, "steps": None}
    if seed is not None:
        validate_integer("seed", seed, 0, MAX_SEED)
        overrides["seed"] = seed
    if resume and not out:
        raise InputError("to resume, name the run's directory with --out")
    if out:
        validate_output_directory(Path(out), resume=resume)
    config, source_config = _resolve_config(config, overrides, list(features), Path(out) if resume and out else None)
    directory = Path(out) if out else Path("runs", time.strftime(f"{config.task.name}-%Y%m%d-%H%M%S"))
    on_cluster = config.workers and config.workers.address  # the GPUs are then the workers'
    device = get_torch_device("cpu" if on_cluster else config.device)
    thread_count = config.threads or (1 if config.workers else min(get_cpu_count(), _MAX_DEFAULT_THREADS))

    with (
        interrupt_on_sigterm(),
        isolate_torch_state(config.seed, thread_count, device),
        Display(enabled=progress) as display,
    ):
        runner = Runner(config, directory, thread_count, start_time_s, resume=resume, source_config=source_config)
        with _handle_stop_signals() as stop_requested, closing(runner):
            try:
                _run_training_loop(runner, display, stop_requested, after_trial)
            except DivergedError as error:
                raise InputError(
                    f"{error}, so training stopped. {directory} keeps its last good checkpoint: "
                    "resume it with lower learning rates"
                ) from None
        return TrainingResult(directory, runner.load_best_policy(), runner.metrics, stop_requested.is_set())


def run_training_job(config: Config, seed: int, directory: Path, *, resume: bool) -> TrainingResult:
    """Run one of a study's many runs. With `resume`, a run that has not started yet starts now."""
    result = train(config, out=directory, seed=seed, resume=resume and has_checkpoint(directory), progress=False)
    if result.interrupted:
        raise KeyboardInterrupt
    (directory / REPLAY_FILE).unlink(missing_ok=True)  # it is large, and a study never extends a finished run
    return result


def _resolve_config(
    config: str | os.PathLike[str] | Config | None,
    overrides: Mapping[str, Any],
    features: list[TermLike],
    resumed_directory: Path | None,
) -> tuple[Config, Config | None]:
    """Return the run's config, and the config that it was derived from before any overrides."""
    if resumed_directory:
        requested = _load_source_config(config, overrides) if config else None
        resolved, source = resolve_resumed_config(resumed_directory, requested, overrides)
        if isinstance(config, Config):  # only the object has the functions of its features
            resolved = resolved.with_definitions(config.user_terms)
    else:
        resolved = load_config(config or "prosthetics", overrides)
        source = _load_source_config(config or "prosthetics", overrides)
        resolved = _with_default_joint_limits(resolved)
    terms, prefix = to_user_terms(features), "practice.reward."
    validate_reward_names([key.removeprefix(prefix) for key in overrides if key.startswith(prefix)], terms)
    return _make_paths_absolute(resolved.with_features(terms)), source


def _with_default_joint_limits(config: Config) -> Config:
    """A policy would exploit a joint that has no stop. One that is loaded keeps the model that it was trained on."""
    task, loads_actor = config.task, config.load.policy or config.load.actor_weights
    if task.joint_limits is not None or loads_actor or task.model.lower() in BUNDLED:
        return config
    model = task.load_model()
    if model.limits or not list_unlimited_coordinates(model) or not find_legs(model):
        return config
    return config.model_copy(update={"task": task.model_copy(update={"joint_limits": True})})


def _load_source_config(config: str | os.PathLike[str] | Config, overrides: Mapping[str, Any]) -> Config:
    try:
        return _make_paths_absolute(load_config(config))
    except InputError:  # it may be valid only with the overrides
        return _make_paths_absolute(load_config(config, overrides))


def _make_paths_absolute(config: Config) -> Config:
    return config.model_copy(update={"task": config.task.with_absolute_paths()})


def _run_training_loop(
    runner: Runner, display: Display, stop_requested: threading.Event, on_evaluation: Callable[[Runner], None] | None
) -> None:
    def evaluate_policy() -> None:
        display.print_metrics(runner.evaluate_policy())
        if on_evaluation:
            on_evaluation(runner)

    if runner.config.task.joint_limits:
        display.print_joint_limits_notice()
    for reason in dict.fromkeys(runner.host_features.values()):
        display.print_host_feature(reason)
    if not runner.metrics and "actor_weights" in runner.loaded:
        evaluate_policy()  # so that fine-tuning never returns a worse policy than it started from
    evaluated = False
    # The first iteration runs even if no time is left, since it reports that set-up has used the budget.
    while not stop_requested.is_set() and (not runner.finished or (not runner.steps and runner.progress >= 1)):
        if (seed_score := runner.run_iteration()) is not None:
            display.print_seed_score(runner.minutes, seed_score)
        display.set_progress(runner.progress)
        if evaluated := runner.is_evaluation_due:
            evaluate_policy()
    if not evaluated:
        if stop_requested.is_set():
            runner.save_checkpoint(include_replay=False)  # a scheduler may kill the process during the evaluation
        evaluate_policy()
    runner.save_checkpoint()


@contextmanager
def isolate_torch_state(seed: int, thread_count: int, device: torch.device) -> Iterator[None]:
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    gpus = [device.index or 0] if device.type == "cuda" else []  # forking a GPU's generator allocates memory on it
    try:
        with torch.random.fork_rng(devices=gpus):
            for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                generator.manual_seed(seed)
            yield
    except torch.OutOfMemoryError:
        raise InputError(f"{device} is out of memory: use fewer walkers, or a shorter learner.horizon") from None
    finally:
        torch.set_num_threads(previous_thread_count)


@contextmanager
def _handle_stop_signals() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM requests a stop between iterations, after which Ctrl-C interrupts immediately.

    A repeated SIGTERM does not: a scheduler can signal both a process and its group.
    """
    stop_requested = threading.Event()

    def request_stop(signal_number: int, _: object) -> None:
        if stop_requested.is_set() and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        stop_requested.set()

    with handle_signal(signal.SIGINT, request_stop), handle_signal(signal.SIGTERM, request_stop):
        yield stop_requested
