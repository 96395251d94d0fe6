"""The library's messages name options and functions as Python does. Here they become flags."""

import ast
import functools
import re
import shlex
from contextlib import suppress
from typing import Any

# `name` or `name=value`, standing alone: backticks within a user's id or path are not ours.
_VALUE = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\w+"""
_NAMED = re.compile(rf"(?<![^\s(])`(\w+)(?:=({_VALUE}))?`(?=[.,;:)]*(?:\s|$))")
_COMMANDS = {
    "compute_gram": "gram",
    "compute_neighbours": "gram --top-k",
    "ingest_files": "ingest",
    "build_index": "index",
    "learn_metric": "learn",
    "rank_neighbours": "retrieve --query",
    "cross_validate_svm": "svm",
    "predict": "predict",
}


def in_flags(message: object, program: Any) -> str:
    """A message in the words of `program`, the `dpmk` command. Names that it lacks stay."""
    return _NAMED.sub(lambda match: _reworded(match, _options_of(program)), str(message))


@functools.cache
def _options_of(program: Any) -> dict[str, Any]:
    """The commands' options by the names of their parameters, which are the library's."""
    parameters = [one for command in program.commands.values() for one in command.params]
    return {one.name: one for one in parameters if one.param_type_name == "option"}


def _reworded(match: re.Match[str], options: dict[str, Any]) -> str:
    name, value = match.groups()
    if name in _COMMANDS:
        return f"`dpmk {_COMMANDS[name]}`"
    if name not in options:
        return match[0]
    flag, opposites = options[name].opts[0], options[name].secondary_opts
    if value in (None, "True"):
        return flag
    if value == "False":
        return opposites[0] if opposites else match[0]
    with suppress(SyntaxError, ValueError):  # text is quoted as by repr
        value = str(ast.literal_eval(value))
    return f"{flag} {shlex.quote(value)}"
