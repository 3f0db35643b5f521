"""The `bfr-gpu` command. Its modules import NumPy and the library only when a command runs."""

from collections.abc import Sequence
from typing import Annotated

import typer

from bfr_gpu import __version__
from bfr_gpu.cli import applying, demo, doctor, fitting, viewing
from bfr_gpu.cli.failures import explained
from bfr_gpu.cli.groups import with_groups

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


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_top,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,  # plain help appears in half the time
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for command in COMMANDS:
        app.command()(explained(with_groups(command)))
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        typer.main.get_command(build_app()).main(arguments, prog_name="bfr-gpu")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0
