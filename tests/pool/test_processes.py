import itertools
import os
import subprocess
import sys

import pytest
from chores import chore

from dslc import ModelError
from dslc.solvers.pool import WorkerLost, finished, opened


@pytest.mark.parametrize("jobs", [1, 2])
def test_results_errors_and_warnings_come_back(jobs):
    with pytest.warns(UserWarning, match="careful"):
        found = dict(finished(chore, [1, "refuse", "warn", *range(9)], jobs=jobs))
    assert isinstance(found[1], ModelError) and "a hint" in str(found.pop(1))
    assert found == {0: 2, 2: "warnwarn", **{i + 3: 2 * i for i in range(9)}}


def test_a_task_that_kills_its_worker_loses_no_other():
    found = dict(finished(chore, [1, "die", 2, "die", 3, 4], jobs=2))
    assert isinstance(found.pop(1), WorkerLost) and isinstance(found.pop(3), WorkerLost)
    assert found == {0: 2, 2: 4, 4: 6, 5: 8}


def test_workers_end_when_the_caller_stops():
    outcomes = finished(chore, ["pid", "linger", "linger"], jobs=2)
    _, pid = next(outcomes)
    outcomes.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_script_needs_no_guard(tmp_path):
    script = tmp_path / "plain.py"
    script.write_text(
        "from dslc.solvers.pool import finished\nprint(sorted(finished(abs, [-1, -2], jobs=2)))"
    )
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("[(0, 1), (1, 2)]\n", "")


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "2"])
def test_a_wrong_number_of_jobs_is_refused(jobs):
    with pytest.raises(ModelError, match="whole number"):
        list(finished(chore, [1], jobs=jobs))


def test_by_default_short_work_starts_no_worker_and_long_work_moves_to_them(monkeypatch):
    monkeypatch.setattr("dslc.solvers.pool.available_cores", lambda: 2)
    monkeypatch.setattr("dslc.solvers.pool.gradual.ALONE_SECONDS", 600)
    assert {pid for _, pid in finished(chore, ["pid"] * 5)} == {os.getpid()}
    monkeypatch.setattr("dslc.solvers.pool.gradual.ALONE_SECONDS", 0)
    found = {}
    tasks = itertools.takewhile(lambda _: len(set(found.values())) < 3, itertools.repeat("pid"))
    with opened() as pool:
        for index, pid in pool.finished(chore, tasks):
            found[index] = pid
        assert sorted(found) == list(range(len(found))) and found[0] == os.getpid()
        assert os.getpid() not in dict(pool.finished(chore, ["pid"] * 5)).values()
