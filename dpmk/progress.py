"""How long jobs report on themselves. Notes go to the `dpmk` logger."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the units done and the units in all."""


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""
