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
    "remove_sets": "remove",
}


def in_flags(message: object, program: Any) -> str:
    """A message in the words of `program`, the `dpmk` command. Names that it lacks stay."""
    return _NAMED.sub(lambda match: _reworded(match, _options_of(program)), str(message))


def command_line(job: str, settings: dict[str, Any], program: Any) -> str:
    """The command that runs a job with these options."""
    name, settings = _COMMANDS[job].split()[0], dict(settings)
    options, words = {one.name: one for one in program.commands[name].params}, ["dpmk", name]
    if not settings.keys() <= options.keys():  # a kernel that only Python can ask for
        kept = ("store", "out", "top_k", "rerank")
        settings = {n: v for n, v in settings.items() if n in kept} | {"grids": settings["out"]}
    words += settings.pop("sources", ())
    for option, value in settings.items():
        flags = options[option].secondary_opts if value is False else options[option].opts
        text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        words += [flags[0]] if isinstance(value, bool) else [flags[0], text]
    return shlex.join(words)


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
