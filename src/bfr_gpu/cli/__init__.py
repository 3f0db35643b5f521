"""The `bfr-gpu` command. Its modules import NumPy and the library only when a command runs."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from bfr_gpu import __version__
from bfr_gpu.cli import applying, demo, doctor, fitting, viewing
from bfr_gpu.cli.failures import explained, report_failure
from bfr_gpu.cli.groups import with_groups
from bfr_gpu.cli.terminal import OutputError, replace_closed_streams

COMMANDS = (
    demo.demo,
    doctor.doctor,
    fitting.fit,
    applying.predict,
    fitting.update,
    fitting.merge,
    fitting.recluster,
    applying.outliers,
    viewing.inspect,
    viewing.report,
)
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bfr-gpu {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Cluster data larger than memory in one pass, on a GPU or a CPU."""


def _app(commands: Sequence[Callable[..., None]]) -> typer.Typer:
    # Plain help appears in half the time that rich help takes.
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    if len(commands) > 1:
        app.callback(no_args_is_help=True, context_settings=_SETTINGS)(_top)
    for command in commands:
        app.command(context_settings=_SETTINGS)(explained(with_groups(command)))
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    replace_closed_streams()
    words = list(sys.argv[1:] if arguments is None else arguments)
    # A named command runs as a program of its own, which also halves the wait for its help.
    named = [command for command in COMMANDS if [command.__name__] == words[:1]]
    program = " ".join(["bfr-gpu", *words[: len(named)]])
    try:
        typer.main.get_command(_app(named or COMMANDS)).main(words[len(named) :], program)
    except SystemExit as stop:
        return int(stop.code or 0)
    except OSError as error:  # from printing help; commands explain their own failures
        return report_failure(OutputError.of(error))
    return 0
