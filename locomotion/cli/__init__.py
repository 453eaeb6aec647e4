"""The command line. Each command imports what it needs when it runs, so that help is quick."""

import atexit
import gc
import sys

import typer

from locomotion.cli import evaluate, gaits, models, train
from locomotion.errors import InputError
from locomotion.interrupts import interrupt_on_sigterm

app = typer.Typer(
    help="Train and evaluate musculoskeletal locomotion policies, and replay and analyze their gaits.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_GAIT_COMMANDS = (gaits.record, gaits.replay, gaits.resimulate, gaits.report, gaits.export)
for command in (train.train, evaluate.evaluate, *_GAIT_COMMANDS, models.check, models.sweep, models.design):
    app.command()(command)


def _skip_last_collection() -> None:
    if "torch" not in sys.modules:  # parts of it would report their objects as leaked
        gc.freeze()


def main() -> None:
    # Traversing the libraries' objects, during imports and at exit, would dominate a short command's time.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    try:
        with interrupt_on_sigterm():
            app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
