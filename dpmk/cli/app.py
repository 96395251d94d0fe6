"""The `dpmk` command."""

import gc
import logging
import sys
from typing import Annotated, Any

import typer

from dpmk.cli import (
    demo,
    explain,
    gram,
    info,
    ingest,
    learn,
    mapping,
    match,
    predict,
    remove,
    retrieve,
    search,
    svm,
)
from dpmk.cli.help import Command, Program
from dpmk.cli.options import expand_groups
from dpmk.cli.output import print_json, print_note, printable
from dpmk.cli.wording import command_line, in_flags
from dpmk.errors import DpmkError

app = typer.Typer(cls=Program, no_args_is_help=True, add_completion=False, rich_markup_mode=None)

_COMMANDS: dict[str, list[Any]] = {
    "Get sets": [demo.demo, ingest.ingest, remove.remove, info.info],
    "Predict": [svm.svm, predict.predict, explain.explain],
    "Search": [search.index, search.search, match.match],
    "Compare all pairs": [gram.gram, retrieve.retrieve, mapping.map_collection, learn.learn],
}
for title, commands in _COMMANDS.items():
    for command in commands:
        name = command.__name__.partition("_")[0]
        app.command(name, cls=Command, rich_help_panel=title)(expand_groups(command))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dpmk {version('dpmk')}")
        raise typer.Exit


@app.callback()
def _dpmk(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Classify, search and compare sets of feature vectors, such as photos, slides and documents.

    Each command has its own --help.

    Examples:
        dpmk demo
        dpmk ingest photos/ --store photos.zarr
        dpmk svm --store photos.zarr --model photos.model
    """


class _Notes(logging.Handler):
    def __init__(self, program: Any) -> None:
        super().__init__()
        self._program = program

    def emit(self, record: logging.LogRecord) -> None:
        print_note(printable(in_flags(record.getMessage(), self._program)))


def run() -> None:
    """The program's entry point."""
    # Python would otherwise spend a fifth of a short job searching imported modules for garbage.
    gc.set_threshold(500_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        main()
    finally:
        gc.freeze()


def main() -> None:
    program, notes = typer.main.get_command(app), logging.getLogger("dpmk")
    notes.handlers, notes.propagate = [_Notes(program)], False
    notes.setLevel(logging.INFO)
    try:
        program(prog_name="dpmk")
    except (DpmkError, OSError) as error:
        facts = {"error": in_flags(error, program)}
        if isinstance(error, DpmkError) and error.job:
            facts["command"] = command_line(error.job, error.settings, program)
        print("Error:", "\n  ".join(map(printable, facts.values())), file=sys.stderr)
        if "--json" in sys.argv:
            print_json(facts)
        sys.exit(1)
