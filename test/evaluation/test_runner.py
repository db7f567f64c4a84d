"""How the evaluation runner handles failures and interruptions."""

import os
import signal
from functools import partial

import pytest

from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.evaluation.results import RunResult
from rgbt_tracker_ros.evaluation.runner import Job, run_jobs


def create_job(sequence, tracker="first", error=None):
    def execute_jobs():
        if error:
            raise error
        return [RunResult(tracker, sequence, errors=None)]

    return Job(sequence, execute_jobs)


def test_a_bug_logs_its_traceback_and_excludes_only_its_sequence(caplog):
    results = run_jobs([create_job("a", error=ValueError("a bug")), create_job("b")])
    assert results.sequences == ["b"]
    assert "Traceback" in caplog.text


def test_invalid_input_excludes_its_sequence_for_every_tracker_without_a_traceback(caplog):
    jobs = [
        create_job("a"),
        create_job("a", "second", InputError("invalid")),
        create_job("b"),
        create_job("b", "second"),
    ]
    results = run_jobs(jobs)
    assert results.sequences == ["b"]
    assert results.failures == {"a": "invalid"}
    assert "Traceback" not in caplog.text


def test_an_interruption_excludes_a_partly_finished_sequence():
    jobs = [create_job("a"), create_job("a", "second"), create_job("b"), create_job("b", "second", KeyboardInterrupt)]
    results = run_jobs(jobs)
    assert results.sequences == ["a"]
    assert results.unfinished == ["b"]


def test_an_interruption_keeps_the_finished_runs_on_a_single_sequence():
    results = run_jobs([create_job("a"), create_job("a", "second", KeyboardInterrupt)])
    assert results.is_interrupted
    assert results.trackers == ["first"]


@pytest.mark.slow
def test_a_killed_worker_is_reported_with_a_remedy():
    jobs = [Job("a", partial(signal.raise_signal, signal.SIGKILL))] * 2
    with pytest.raises(InputError, match="reduce --jobs"):
        run_jobs(jobs, process_count=2)


@pytest.mark.slow
def test_workers_use_the_working_directory_of_each_call(tmp_path, monkeypatch):
    jobs = [Job("a", lambda: [RunResult(os.getcwd(), "a", errors=None)])] * 2
    run_jobs(jobs, process_count=2)
    monkeypatch.chdir(tmp_path)
    assert run_jobs(jobs, process_count=2).trackers == [str(tmp_path)]
