"""The time of every feature, from Python and from the command line, on a typical input and on ten times as much.

It needs two quiet cores. Give keywords to run only the rows that have one of them.
"""

import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path
from typing import Annotated

import gymnasium
import typer
from speed import cycle_excitations
from support.gait_lab import slice_steps
from support.large_inputs import repeat_gait, with_split_muscles
from support.timing import print_table

import locomotion
from locomotion import wrappers
from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.compiler.cache import CACHE_DIRECTORY_ENV_VAR
from locomotion.training.checkpoint import read_checkpoint
from locomotion.training.runner import Runner

TASK = "locomotion/Prosthetics-v0"
MIN_TIMING_S = 0.5
FIRST_STEP = (
    "import gymnasium, locomotion; e = gymnasium.make(%r, model=%r); e.reset(); e.step(e.action_space.sample())"
)
LEARNERS = {"DDPG": "prosthetics", "PPO": "prosthetics-ppo", "SHAC": "prosthetics-record"}
WRAPPERS = {
    "velocity_differencing": wrappers.velocity_differencing,
    "centre_of_mass_frame": wrappers.centre_of_mass_frame,
    "passthrough": lambda envs: wrappers.passthrough(envs, ["head.pos.y"]),
    "standardise": wrappers.standardise,
    "frame_skip": lambda envs: wrappers.frame_skip(envs, 4),
    "gait_seed": wrappers.gait_seed,
    "mirror": wrappers.mirror,
    "on_off": wrappers.on_off,
    "add_features": lambda envs: wrappers.add_features(envs, crouch),
}
output_names = (f"made-{count}" for count in itertools.count())


@locomotion.feature(unit="m")
def crouch(state):
    return state["head.pos.y"] - state["pelvis.pos.y"]


def measure_seconds(function):
    """The median, over calls that take MIN_TIMING_S in all. A slow function is timed once."""
    times = []
    while sum(times) < MIN_TIMING_S:
        start_s = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_s)
    return statistics.median(times)


def warm_up(function):
    function()
    return function


def make_python_command(program, **variables):
    return lambda: subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | variables)


def make_cli_command(*arguments):
    def run():
        argv = [str(argument).replace("NEW", next(output_names)) for argument in arguments]
        subprocess.run([sys.executable, "-m", "locomotion", *argv], check=True, capture_output=True)

    return run


@functools.cache
def write_model_file(muscles):
    Path(name := f"muscles-{muscles}.osim").write_bytes(with_split_muscles(muscles // 19))
    return name


@functools.cache
def write_gait_file(duration_s):
    gait = slice_steps(locomotion.record("prosthetics-natural", seed=77), 0, min(1000, 100 * duration_s))
    locomotion.save_gait(repeat_gait(gait, max(1, duration_s // 10)), name := f"gait-{duration_s}.npz")
    locomotion.export(name, f"tables-{duration_s}")
    return name


def write_motion_file(duration_s):
    write_gait_file(duration_s)
    return f"tables-{duration_s}/states.sto"


@functools.cache
def train_falling_policy():
    """A policy that falls within two seconds, since OpenSim takes a minute over a whole episode."""
    locomotion.train("prosthetics-ppo", out="falling", overrides={"steps": 1, "trials.episodes": 1}, progress=False)
    return "falling"


def make_envs(num_envs, **options):
    envs = gymnasium.make_vec(TASK, num_envs, **options)
    envs.reset(seed=1)
    return envs


def make_step(envs):
    actions = cycle_excitations(*envs.action_space.shape)
    return warm_up(lambda: envs.step(next(actions)))


def make_reset(num_envs):
    envs = make_envs(num_envs)
    return lambda: envs.reset(seed=2)


def make_state_desc_calls(num_envs):
    envs = make_envs(num_envs).unwrapped
    return warm_up(
        lambda: (envs.batch.recompute_observations(), [envs.state_desc(env_index) for env_index in range(num_envs)])
    )


def make_controller_calls(call_count):
    """The states are consecutive, since a repeated one would restart the controller at every call."""
    env, controller, states = gymnasium.make(TASK), locomotion.load_policy("prosthetics-record").controller(), []
    env.reset(seed=1)
    for _ in range(1000):
        states.append(env.unwrapped.state_desc())
        env.step(controller(states[-1]))
    return lambda: list(map(controller, itertools.islice(itertools.cycle(states), call_count)))


def make_runner(config, overrides):
    defaults = {"minutes": 1000, "seed_search": None, "stages": [], "trials.episodes": 1}
    config = locomotion.load_config(config, defaults | overrides)
    with closing(Runner(config, Path(next(output_names)), get_cpu_count(), time.monotonic(), resume=False)) as runner:
        return runner


def make_update(config, num_envs):
    """From one update to the next, with its rollout. Minibatches grow with num_envs."""
    base = locomotion.load_config(config)
    runner = make_runner(
        config, {"walkers": num_envs, "learner.batch_size": base.learner.batch_size * num_envs // base.walkers}
    )

    def update():
        before = runner.algorithm.agent.update_count
        while runner.algorithm.agent.update_count == before:
            runner.run_iteration()

    return warm_up(update)


def make_checkpoint_round_trip(width):
    runner = make_runner("prosthetics", {f"learner.{net}.hidden": [width, 128] for net in ("actor", "critic")})
    return lambda: (runner.save_checkpoint(), read_checkpoint(runner.path / "checkpoint.safetensors"))


def get_training_overrides(steps):
    return {"steps": steps, "trials.count": 1, "trials.episodes": 1}


def make_call(name, source, *arguments, **options):
    def run():
        getattr(locomotion, name)(
            source, *(argument.replace("NEW", next(output_names)) for argument in arguments), **options
        )

    return run


def list_call_and_command(feature, unit, base_size, name, source, out=None, **options):
    """Return the rows of a Python call and of its command. The source and the options may be functions of the size."""

    def resolve_arguments(size):
        return [value(size) if callable(value) else value for value in (source, *options.values())]

    def make_python_call(size):
        first, *values = resolve_arguments(size)
        return make_call(name, first, *[out] * bool(out), **dict(zip(options, values, strict=True)))

    def make_shell_call(size):
        first, *values = resolve_arguments(size)
        flags = [f"--{option}={value}" for option, value in zip(options, values, strict=True)]
        return make_cli_command(name, first, *flags, *[f"--out={out}"] * bool(out))

    return [
        (feature, "Python", unit, base_size, make_python_call),
        (feature, "Command", unit, base_size, make_shell_call),
    ]


def select_recorded_policy(steps):
    """The policy determines an episode's length."""
    return "prosthetics-natural" if steps == 1000 else train_falling_policy()


def list_rows():
    """The feature, the interface, the unit and the typical size of its input, and a factory of the function to time."""
    yield "Importing", "Python", None, None, lambda _: warm_up(make_python_command("import locomotion"))
    yield "Help", "Command", None, None, lambda _: warm_up(make_cli_command("--help"))
    for feature, variables in (
        ("Compiling, to the first step", lambda: {CACHE_DIRECTORY_ENV_VAR: next(output_names)}),
        ("The same, cached", dict),
    ):

        def first_step(muscles, variables=variables):
            function = make_python_command(FIRST_STEP % (TASK, write_model_file(muscles)), **variables())
            return function if variables() else warm_up(function)

        yield feature, "Python", "muscles", 19, first_step
    for num_envs in (1, 17, 1024, 16_384):
        yield "A step", "Python", "environments", num_envs, lambda num_envs: make_step(make_envs(num_envs))
    yield "A seeded reset", "Python", "environments", 1024, make_reset
    yield "`state_desc()` of each", "Python", "environments", 17, make_state_desc_calls
    for name, wrap in WRAPPERS.items():
        yield (
            f"A step in `{name}`",
            "Python",
            "environments",
            1024,
            lambda n, wrap=wrap: make_step(wrap(make_envs(n, model="3d"))),
        )
    yield "`controller()`", "Python", "calls", 1000, make_controller_calls
    for learner, config in LEARNERS.items():
        num_envs = locomotion.load_config(config).walkers
        yield (
            f"{learner}'s rollout and update",
            "Python",
            "environments",
            num_envs,
            functools.partial(make_update, config),
        )
    yield "A checkpoint, saved and read", "Python", "units wide", 256, make_checkpoint_round_trip
    yield (
        "Training PPO",
        "Python",
        "steps",
        100_000,
        lambda steps: (
            lambda: locomotion.train(
                "prosthetics-ppo", out=next(output_names), overrides=get_training_overrides(steps), progress=False
            )
        ),
    )
    yield (
        "Training PPO",
        "Command",
        "steps",
        100_000,
        lambda steps: make_cli_command(
            "train",
            "prosthetics-ppo",
            "--out=NEW",
            *(f"--set={key}={x}" for key, x in get_training_overrides(steps).items()),
        ),
    )
    yield from list_call_and_command("Evaluating", "episodes", 100, "evaluate", "prosthetics-natural", episodes=int)
    yield from list_call_and_command(
        "Evaluating on OpenSim",
        "falls",
        2,
        "evaluate",
        lambda _: train_falling_policy(),
        episodes=int,
        engine="opensim",
    )
    yield from list_call_and_command("Recording", "steps or so", 100, "record", select_recorded_policy, "NEW.npz")
    yield from list_call_and_command("Re-simulating", "s", 1, "resimulate", write_gait_file)
    yield from list_call_and_command("A 720p video", "s", 1, "replay", write_gait_file, "NEW.mp4")
    yield from list_call_and_command("A replay page", "s", 10, "replay", write_gait_file, "NEW.html")
    yield from list_call_and_command("A report", "s", 10, "report", write_gait_file, "NEW.html")
    yield from list_call_and_command(
        "A report on a motion", "s", 10, "report", write_motion_file, "NEW.html", model="3d-prosthetic"
    )
    yield from list_call_and_command("An export", "s", 10, "export", write_gait_file, "NEW")


def format_duration(duration_s):
    return f"{duration_s:.3g} s" if duration_s >= 0.1 else f"{1000 * duration_s:.3g} ms"


def measure_row(feature, interface, unit, base_size, make_function):
    base_s = measure_seconds(make_function(base_size))
    large_s = measure_seconds(make_function(10 * base_size)) if base_size else None
    row = {
        "Feature": feature,
        "From": interface,
        "Typical input": f"{base_size:,} {'environment' if (base_size, unit) == (1, 'environments') else unit}"
        if base_size
        else "",
        "Time": format_duration(base_s),
        "For ten times that": format_duration(large_s) if base_size else "",
        "Ratio": f"{large_s / base_s:.1f}" if base_size else "",
    }
    print(*row.values(), file=sys.stderr)
    return row


def main(keywords: Annotated[list[str] | None, typer.Argument()] = None):
    selected = [
        row for row in list_rows() if not keywords or any(keyword.lower() in row[0].lower() for keyword in keywords)
    ]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        locomotion.replay(write_gait_file(1), "first.mp4", end_s=0.1)  # the rasterizer compiles once for each install
        locomotion.report(write_gait_file(1), "first.html")  # so that no Python row pays for imports
        print_table(f"On {get_cpu_count()} cores", [measure_row(*row) for row in selected])


if __name__ == "__main__":
    typer.run(main)
