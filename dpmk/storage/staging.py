"""Replacing a job's output on a disk: the old one stays until the new one is whole."""

import glob
import shutil
from pathlib import Path

from dpmk.storage.arrays import check_output
from dpmk.storage.journal import KINDS, MEMBERS, Plan
from dpmk.storage.location import Location


def staging_for(out: Path, plan: Plan) -> Location:
    """Named by the plan, so that an equal run resumes it and a different one keeps apart."""
    return Location(str(out.with_name(f"{_prefix(out)}{plan.digest}")))


def stagings_of(out: Path) -> list[Path]:
    return sorted(out.parent.glob(glob.escape(_prefix(out)) + "[0-9a-f]" * 16))


def swap_in(staging: Location, out: Path) -> None:
    """Put a finished result in its place, and drop the old one and abandoned attempts."""
    old = out.with_name(f"{_prefix(out)}old")
    check_output(Location(str(out)), KINDS, MEMBERS)  # hours may have passed since the first look
    with staging.explaining("move"):
        shutil.rmtree(old, ignore_errors=True)
        if out.exists():
            out.rename(old)
        Path(staging.address).rename(out)
    for leftover in (old, *stagings_of(out)):
        shutil.rmtree(leftover, ignore_errors=True)


def _prefix(out: Path) -> str:
    return f".{out.name}.dpmk-"
