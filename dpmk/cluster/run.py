"""From a request to a finished output: resuming, growing or replacing what is there."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dpmk.cluster.connect import ClientLike, connect
from dpmk.cluster.forecast import Estimate, Forecast
from dpmk.cluster.job import Job
from dpmk.cluster.layout import Layout, lay_out
from dpmk.cluster.request import Request
from dpmk.errors import DamagedError
from dpmk.progress import Progress
from dpmk.storage.arrays import check_output
from dpmk.storage.journal import KINDS, MEMBERS, Journal, Plan
from dpmk.storage.result import RunReport
from dpmk.storage.staging import staging_for, stagings_of, swap_in


def estimate_job(request: Request, client: ClientLike) -> Estimate:
    earlier, _ = _inspect_output(request)
    forecast = Forecast(lay_out(request, earlier))
    forecast.check_disk_and_client()
    with connect(client) as cluster:
        forecast.check_workers(cluster)
        return forecast.estimate(cluster)


def run_job(request: Request, client: ClientLike, progress: Progress) -> RunReport:
    started = time.perf_counter()
    earlier, replaced = _inspect_output(request)
    layout = lay_out(request, earlier)
    forecast = Forecast(layout)
    # How much of an earlier replacement can be kept is known only once the sets are hashed.
    may_resume = replaced and (stagings_of(replaced) or _unfinished_plan(layout.journal))
    if not may_resume:
        forecast.check_disk_and_client()  # before any wait for workers
    with connect(client) as cluster:
        check_output(request.out, KINDS, None)  # again, as the wait for workers may have been long
        forecast.check_workers(cluster)
        if replaced:
            layout = _replacement(layout, Job(layout, cluster, progress).fresh_plan(), replaced)
        if may_resume:
            Forecast(layout).check_disk_and_client()
        report = Job(layout, cluster, progress).run(started)
    if replaced and layout.journal.root != request.out:
        swap_in(layout.journal.root, replaced)
    return report


def _inspect_output(request: Request) -> tuple[Plan | None, Path | None]:
    """The plan to continue, or else the path of an output to replace."""
    out = request.out
    if request.overwrite and out.path:
        is_taken = check_output(out, KINDS, MEMBERS) or stagings_of(out.path)
        return None, out.path if is_taken else None
    if not check_output(out, KINDS, None):
        return None, None
    try:
        earlier = Journal(out).plan_to_continue()
    except DamagedError as error:
        raise DamagedError(f"The record of the job at {out} is damaged. {request.cure}") from error
    if earlier:
        request.check_continues(earlier)
    return earlier, None


def _replacement(layout: Layout, plan: Plan, out: Path) -> Layout:
    """Go on where this very plan was begun, or else start beside the output."""
    if _unfinished_plan(layout.journal) == plan:
        return replace(layout, earlier=plan)
    staging = Journal(staging_for(out, plan))
    try:
        earlier = staging.plan_to_continue()
    except DamagedError:
        staging.root.remove()
        earlier = None
    return replace(layout, journal=staging, earlier=earlier)


def _unfinished_plan(journal: Journal) -> Plan | None:
    with suppress(DamagedError):
        return None if journal.finished_plan() else journal.latest_plan()
    return None
