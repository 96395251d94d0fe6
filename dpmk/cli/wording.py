"""The library's messages name options and functions as Python does. Here they become flags."""

import re
import shlex

_NAMED = re.compile(r"`(\w+)(?:=([^`]*))?`")
_COMMANDS = {
    "compute_gram": "gram",
    "ingest_files": "ingest",
    "build_index": "index",
    "learn_metric": "learn",
    "rank_neighbours": "retrieve --query",
    "cross_validate_svm": "svm",
    "predict": "predict",
}
_FLAGS = {"n_pyramids": "projections", "k": "top"}
_QUOTES = "'\""
_NOT_OPTIONS = {"features", "offsets"}


def in_flags(message: object) -> str:
    return _NAMED.sub(_as_flag, str(message))


def _as_flag(match: re.Match[str]) -> str:
    name, value = match.groups()
    if name in _NOT_OPTIONS:
        return match[0]
    if name in _COMMANDS:
        return f"`dpmk {_COMMANDS[name]}`"
    flag = _FLAGS.get(name, name).removeprefix("n_").replace("_", "-")
    if value in (None, "True", "False"):
        return f"--no-{flag}" if value == "False" else f"--{flag}"
    return f"--{flag} {shlex.quote(value.strip(_QUOTES))}"
