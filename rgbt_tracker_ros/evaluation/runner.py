"""The evaluation runner: it executes jobs in one or more processes, and collects their results."""

from __future__ import annotations

import logging
import os
import signal
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

from ..core.errors import InputError, format_error
from .results import ResultSet, RunResult

log = logging.getLogger(__name__)

ShowProgress = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Passes items through, given their count and unit."""
_JobResult = tuple[int, list[RunResult] | str]
"""A job's index, with its results or its error message."""


class Job(NamedTuple):
    """One or more runs on one sequence. `execute` must be picklable if several processes are used."""

    sequence: str
    execute: Callable[[], list[RunResult]]


def run_jobs(
    jobs: Sequence[Job],
    process_count: int = 1,
    show_progress: ShowProgress = lambda items, count, unit: items,
    on_result: Callable[[RunResult], None] | None = None,
) -> ResultSet:
    """Execute `jobs` in `process_count` processes (0: one per core), and call `on_result` as each run finishes.

    A failed job excludes its sequence. Raises `InputError` if no sequence remains. After `KeyboardInterrupt`, returns
    the finished sequences if there are any, and otherwise re-raises it.
    """
    sequences = list(dict.fromkeys(job.sequence for job in jobs))
    finished: dict[int, list[RunResult]] = {}
    failures: dict[str, str] = {}
    is_interrupted = False
    try:
        with closing(_execute_jobs(jobs, process_count)) as job_results:
            unit = "run" if len(jobs) > len(sequences) else "sequence"
            for index, job_result in show_progress(job_results, len(jobs), unit):
                if not isinstance(job_result, str):
                    finished[index] = job_result
                    if on_result:
                        for run in job_result:
                            on_result(run)
                elif len(sequences) == 1:
                    raise InputError(job_result)
                elif (sequence := jobs[index].sequence) not in failures:
                    failures[sequence] = job_result
                    log.error("excluded %s: %s", sequence, job_result)
    except KeyboardInterrupt:
        is_interrupted = True

    # The finished runs on a single sequence are comparable, even if other runs on it are missing.
    incomplete = {job.sequence for index, job in enumerate(jobs) if index not in finished and len(sequences) > 1}
    runs_by_sequence: dict[str, list[RunResult]] = {}
    for index, runs in sorted(finished.items()):
        if jobs[index].sequence not in incomplete:
            runs_by_sequence.setdefault(jobs[index].sequence, []).extend(runs)
    if not runs_by_sequence:
        raise KeyboardInterrupt if is_interrupted else InputError("no sequence could be evaluated")
    unfinished = [sequence for sequence in sequences if sequence in incomplete and sequence not in failures]
    return ResultSet(runs_by_sequence, failures, unfinished, is_interrupted)


def _execute_jobs(jobs: Sequence[Job], process_count: int) -> Generator[_JobResult, None, None]:
    """Yield each job's outcome as it finishes. Closing the generator terminates the workers."""
    process_count = min(process_count or os.cpu_count() or 1, len(jobs))
    if process_count == 1:
        yield from (_execute_job(index, job) for index, job in enumerate(jobs))
        return
    # Importing joblib would add a noticeable part to the run time of `score`.
    from joblib import Parallel, delayed

    # If it started with the first worker instead, it would reset the signal mask below.
    resource_tracker.ensure_running()
    # joblib warns about the jobs that an error or an interruption cancels.
    warnings.filterwarnings("ignore", ".*adjusting the input task iterator", UserWarning)
    pending = set(range(len(jobs)))
    # Unique `initargs` keep joblib from reusing an earlier call's workers, with their working directory and caches.
    options = {"initializer": _initialize_worker, "initargs": (uuid.uuid4(),)}
    with Parallel(process_count, return_as="generator_unordered", batch_size=1, **options) as parallel:
        # Ctrl-C reaches the whole process group, but only the parent handles it. The workers inherit this mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            job_results = parallel(delayed(_execute_job)(index, job) for index, job in enumerate(jobs))
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        try:
            for index, job_result in job_results:
                pending.remove(index)
                yield index, job_result
        except BrokenExecutor:
            for index in sorted(pending):
                yield index, "a worker process was killed, possibly because memory ran out; reduce --jobs"


def _execute_job(index: int, job: Job) -> _JobResult:
    try:
        return index, job.execute()
    except (InputError, OSError) as error:
        return index, format_error(error)
    except Exception as error:  # A bug on one sequence must not discard the results of the others.
        log.exception("internal error on %s", job.sequence)
        return index, f"internal error: {error!r}"


def _initialize_worker(_evaluation_id: uuid.UUID) -> None:
    logging.basicConfig(format="rgbt-tracker: %(message)s")
