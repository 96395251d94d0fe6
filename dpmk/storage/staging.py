"""Replacing a job's output on a disk: the old one stays until the new one is whole."""

import glob
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from dpmk.errors import StoreError
from dpmk.storage.arrays import check_output
from dpmk.storage.journal import KINDS, MEMBERS, Journal, Plan
from dpmk.storage.location import Location


def staging_for(out: Path, plan: Plan) -> Location:
    """Named by the plan, so that an equal run resumes it and a different one keeps apart."""
    return Location(str(out.with_name(f"{_prefix(out)}{plan.digest}")))


def stagings_of(out: Path) -> list[Path]:
    return sorted(out.parent.glob(glob.escape(_prefix(out)) + "[0-9a-f]" * 16))


def swap_in(staging: Location, out: Path) -> None:
    """Put a finished result in its place, and drop the old one and abandoned attempts."""
    check_output(Location(str(out)), KINDS, MEMBERS)  # hours may have passed since the first look
    discarded = list(out.parent.glob(glob.escape(_prefix(out)) + "old-*"))
    overtaken = StoreError(f"Another run has just replaced {out}. Run the job again to check it.")
    if not Journal(staging).finished_plan():
        raise overtaken
    old = _name_for_old(out)
    with Location(str(out)).explaining("replace"):
        if out.exists():
            out.rename(old)
        try:
            Path(staging.address).rename(out)
        except BaseException as error:  # a rival run took it, or Ctrl-C came
            with suppress(OSError):
                old.rename(out)
            if isinstance(error, FileNotFoundError):
                raise overtaken from error
            raise
    for attempt in stagings_of(out):
        with suppress(OSError):  # renamed first, so that its run cannot swap in half of it
            discarded.append(attempt.rename(_name_for_old(out)))
    for leftover in (old, *discarded):
        shutil.rmtree(leftover, ignore_errors=True)


def _name_for_old(out: Path) -> Path:
    return out.with_name(f"{_prefix(out)}old-{uuid.uuid4().hex[:8]}")


def _prefix(out: Path) -> str:
    return f".{out.name}.dpmk-"
