"""From a request to a finished output: resuming, growing or replacing what is there."""

import time
from contextlib import suppress

from dpmk.cluster.connect import ClientLike, connect
from dpmk.cluster.forecast import Estimate
from dpmk.cluster.job import Job
from dpmk.cluster.request import Request
from dpmk.errors import DamagedError
from dpmk.progress import Progress, silent
from dpmk.storage.arrays import check_output
from dpmk.storage.journal import KINDS, MEMBERS, Journal, Plan
from dpmk.storage.result import RunReport
from dpmk.storage.staging import staging_for, stagings_of, swap_in


def estimate_job(request: Request, client: ClientLike) -> Estimate:
    earlier, _ = _inspect_output(request)
    with connect(client) as cluster:
        forecast = Job(request, Journal(request.out), earlier, cluster, silent).forecast()
        forecast.refuse_if_too_large()
        return forecast.estimate()


def run_job(request: Request, client: ClientLike, progress: Progress) -> RunReport:
    started = time.perf_counter()
    earlier, replaces = _inspect_output(request)
    with connect(client) as cluster:
        job = Job(request, Journal(request.out), earlier, cluster, progress)
        if replaces and request.out.path:
            plan = job.fresh_plan()
            staged = not _is_under_way(job.journal, plan)
            journal = Journal(staging_for(request.out.path, plan)) if staged else job.journal
            job = Job(request, journal, journal.latest_plan(), cluster, progress)
        job.forecast().refuse_if_too_large()
        report = job.run(started)
    if request.out.path and job.journal.root != request.out:
        swap_in(job.journal.root, request.out.path)
    return report


def _inspect_output(request: Request) -> tuple[Plan | None, bool]:
    """The plan to continue, and whether there is instead something to replace."""
    out = request.out
    if request.overwrite and out.path:
        return None, check_output(out, KINDS, MEMBERS) or bool(stagings_of(out.path))
    earlier = Journal(out).latest_plan() if check_output(out, KINDS, None) else None
    if earlier:
        request.check_continues(earlier)
    return earlier, False


def _is_under_way(journal: Journal, plan: Plan) -> bool:
    with suppress(DamagedError):
        return journal.latest_plan() == plan and not journal.finished_plan()
    return False
