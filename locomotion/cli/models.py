"""The commands that check models, and sweep or optimize their parameters."""

from pathlib import Path
from typing import Annotated, Any

import typer

import locomotion
from locomotion.cli.options import EngineName, FeatureFile, PolicyName, load_feature_file
from locomotion.errors import InputError


def check(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An .osim file, or a bundled name.")],
    foot_spheres: Annotated[bool, typer.Option("--foot-spheres", help="Add ground contact if it has none.")] = False,
    anatomy: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=NAME", help="Assign a role to a component.")
    ] = None,
) -> None:
    """List a model's components, and measure the two engines' agreement and speed on it.

    Exits with 1 if the fast engine rejects the model or differs from OpenSim.

    Example: locomotion check above-knee
    """
    from rich.console import Console

    from locomotion.training.config_file import parse_override

    roles, console = dict(map(parse_override, anatomy or [])), Console(stderr=True)
    with console.status("") as status:
        on_progress = status.update if console.is_terminal else console.print
        result = locomotion.check_model(model, anatomy=roles, foot_spheres=foot_spheres, on_progress=on_progress)
    typer.echo(result)
    if not result.passed:
        raise typer.Exit(1)


def sweep(
    vary: Annotated[list[str], typer.Option(metavar="KEY=A,B,C", help="Repeat the option for a grid.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output directory. An interrupted sweep resumes.")],
    config: Annotated[str | None, typer.Argument(help="A TOML file or a bundled name, to train at each point.")] = None,
    policy: Annotated[str | None, typer.Option(help="Evaluate this policy at each point, instead of training.")] = None,
    seeds: Annotated[int, typer.Option(help="Seeds per point.")] = 3,
    episodes: Annotated[int, typer.Option(help="Episodes per point and seed.")] = 20,
    minutes: Annotated[float | None, typer.Option(help="Training time per point and seed.")] = None,
    engine: EngineName = "fast",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key at every point.")
    ] = None,
    features: FeatureFile = None,
) -> None:
    """Vary parameters, and tabulate score, falls, symmetry and cost of transport.

    Example: locomotion sweep --policy prosthetics-feet --vary ankle_stiffness=100,250,600 --out stiffness
    """
    from locomotion.training.config_file import parse_override

    if config and not policy and (Path(config).is_dir() or config.endswith(".safetensors")):
        config, policy = None, config
    overrides = dict(map(parse_override, settings or [])) | ({} if minutes is None else {"minutes": minutes})
    options: dict[str, Any] = {"seeds": seeds, "episodes": episodes, "engine": engine, "overrides": overrides}
    grid = dict(_parse_value_list(text, "--vary") for text in vary)
    typer.echo(
        locomotion.sweep(config, vary=grid, out=out, policy=policy, features=load_feature_file(features), **options)
    )
    typer.echo(f"Wrote table.csv, results.csv and plots.png in {out}")


def design(
    policy: PolicyName,
    optimize: Annotated[str, typer.Option(metavar="NAME,NAME", help="The device's parameters to optimize.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new output directory.")],
    ranges: Annotated[
        list[str] | None, typer.Option("--range", metavar="NAME=MIN,MAX", help="A parameter's bounds.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="The number of independent trainings.")] = 4,
    minutes: Annotated[float, typer.Option(help="The time of each training. One runs on each core.")] = 1.5,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the task or the training.")
    ] = None,
    features: FeatureFile = None,
) -> None:
    """Optimize a device together with the policy, for metabolic cost, symmetry and joint loads.

    Example: locomotion design walk-prosthetic --optimize ankle_stiffness,ankle_rest_angle --out foot
    """
    from locomotion.training.config_file import parse_override

    result = locomotion.design(
        policy,
        optimize=optimize.split(","),
        out=out,
        ranges=dict(_parse_value_list(text, "--range") for text in ranges or []),
        seeds=seeds,
        minutes=minutes,
        overrides=dict(map(parse_override, settings or [])),
        features=load_feature_file(features),
    )
    typer.echo(f"{result}\nWrote model.osim, the policy, tradeoff.png, gaits.html and the tables in {out}")


def _parse_value_list(text: str, option: str) -> tuple[str, list[Any]]:
    from locomotion.training.config_file import parse_override

    key, equals, value_list = text.partition("=")
    if not equals or not value_list.strip():
        raise InputError(f"{option} must look like KEY=A,B{',C' * (option == '--vary')}, not {text!r}")
    key, values = parse_override(f"{key}=[{value_list}]")
    # Bare words are not TOML, so they are parsed one by one.
    return key, values if isinstance(values, list) else [parse_override(f"{key}={v}")[1] for v in value_list.split(",")]
