"""`--help` as plain text, which stays readable in a narrow terminal."""

import inspect
import textwrap
from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperGroup

_FLAG_COLUMN = 26
_EXAMPLES = "Examples:"


class Command(TyperCommand):
    """A command's docstring says what it does, and ends in its examples."""

    def format_help(self, context: Any, formatter: Any) -> None:
        parameters = self.get_params(context)
        usage = [
            one.metavar if _is_argument(one) else _flag(one)
            for one in parameters
            if one.required or _is_argument(one)
        ]
        formatter.write_usage(context.command_path, " ".join([*map(str, usage), "[OPTIONS]"]))
        _write_description(self.help, formatter)
        sections = defaultdict(list)
        for one in sorted(parameters, key=lambda one: not _is_argument(one)):
            usual = "Arguments" if _is_argument(one) else "Options"
            sections[getattr(one, "rich_help_panel", None) or usual].append(_row(one))
        for title, rows in sections.items():
            _write_section(title, rows, formatter)


class Program(TyperGroup):
    def format_help(self, context: Any, formatter: Any) -> None:
        formatter.write_usage(context.command_path, "COMMAND [OPTIONS]")
        _write_description(self.help, formatter)
        sections = defaultdict(list)
        for name, command in self.commands.items():
            summary = inspect.cleandoc(command.help or "").partition("\n")[0]
            sections[getattr(command, "rich_help_panel", "")].append((name, summary))
        for title, rows in sections.items():
            _write_section(title, rows, formatter, flag_column=11)
        _write_section("Options", list(map(_row, self.get_params(context))), formatter, 11)


def _write_description(docstring: str | None, formatter: Any) -> None:
    text, _, examples = inspect.cleandoc(docstring or "").partition(_EXAMPLES)
    formatter.write_paragraph()
    formatter.write_text(text)
    with formatter.section(_EXAMPLES.rstrip(":")):
        formatter.write(textwrap.indent(textwrap.dedent(examples).strip(), "  ") + "\n")


def _write_section(
    title: str, rows: list[tuple[str, str]], formatter: Any, flag_column: int = _FLAG_COLUMN
) -> None:
    """Lines never break inside a flag's name."""
    margin = " " * (flag_column + 2)
    with formatter.section(title):
        for flag, text in rows:
            lines = textwrap.wrap(
                text, max(formatter.width - len(margin), 20), break_on_hyphens=False
            )
            beside = lines.pop(0) if lines and len(flag) < flag_column else ""
            formatter.write(f"  {flag:<{flag_column}}{beside}".rstrip() + "\n")
            formatter.write("".join(f"{margin}{line}\n" for line in lines))


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _flag(option: Any) -> str:
    if option.is_flag:
        return " / ".join([option.opts[0], *option.secondary_opts])
    return f"{option.opts[0]} {option.metavar or 'N'}"


def _row(parameter: Any) -> tuple[str, str]:
    if _is_argument(parameter):
        return parameter.metavar.strip("[]."), parameter.help
    default = getattr(parameter, "show_default", None)
    if not isinstance(default, str):
        value = None if parameter.is_flag or parameter.required else parameter.default
        default = None if value is None else f"{value:g}" if isinstance(value, float) else value
    parts = [parameter.help, None if default is None else f"Default: {default}."]
    parts += [f"Also {', '.join(parameter.opts[1:])}."] if parameter.opts[1:] else []
    return _flag(parameter), " ".join(filter(None, parts))
