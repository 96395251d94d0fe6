"""`dpmk info`: what a store holds."""

from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

import dpmk
from dpmk.cli.options import Json
from dpmk.cli.output import print_result, printable, show_progress
from dpmk.cli.wording import in_flags

_PROBLEMS_SHOWN = 20


def info(
    context: Context,
    path: Annotated[str, Argument(metavar="PATH", help="Any of dpmk's stores.")],
    verify: Annotated[
        bool, Option("--verify", help="Read everything, and fail if any of it is damaged.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Describe a store or a result, and check it for damage.

    Examples:
        dpmk info photos.zarr
        dpmk info photos.gram.zarr --verify
    """
    problems: list[str] = []
    if verify:
        program = context.find_root().command
        with show_progress() as progress:
            problems = [in_flags(problem, program) for problem in dpmk.verify(path, progress)]
    facts = dpmk.describe(path)
    if problems and facts.get("finished"):
        facts.update(state="damaged", finished=False)
    fields = {_title(name): _shown(name, value) for name, value in facts.items()}
    fields.pop("Finished", None)  # the state says it
    if verify:
        facts["problems"] = problems
        fields["Verified"] = f"{len(problems)} problem(s)" if problems else "no problems"
    print_result(as_json, facts, fields, map(printable, problems[:_PROBLEMS_SHOWN]))
    if problems:
        raise Exit(1)


def _title(name: str) -> str:
    return name.removeprefix("n_").replace("_", " ").capitalize()


def _shown(name: str, value: Any) -> Any:
    if name == "progress":
        return f"{int(value * 100)}%"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) and name != "seed" else value
