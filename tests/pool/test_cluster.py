"""On a real Dask scheduler and two workers, all on loopback."""

import json
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

import pytest
from chores import chore
from helpers import example, model

import dslc
from dslc.solvers import pool
from dslc.solvers.simulation import runner

pytest.importorskip("distributed")

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@dataclass
class Cluster:
    address: str
    workers: list


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, started = tmp_path_factory.mktemp("cluster"), []

    def start(*args):
        paths = f"import sys; sys.path[:] = {sys.path!r}; from dask.__main__ import main; main()"
        command = [sys.executable, "-c", paths, *args, *LOOPBACK]
        started.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
        return started[-1]

    try:
        scheduler = start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        joining = "--scheduler-file", "scheduler.json", "--nthreads", "1", "--no-nanny"
        workers = [start("worker", *joining, "--local-directory", folder) for _ in range(2)]
        while not (address := _address(folder / "scheduler.json")):
            assert scheduler.poll() is None
            time.sleep(0.1)
        from distributed import Client

        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield Cluster(address, workers)
    finally:
        for process in started:
            process.kill()
            process.wait()


def _address(path):
    try:
        return json.loads(path.read_text())["address"]
    except (OSError, ValueError):
        return None


def test_results_errors_and_warnings_come_back(cluster):
    with pytest.warns(UserWarning, match="careful"):
        found = dict(pool.finished(chore, [1, "refuse", "warn", 2], cluster=cluster.address))
    assert isinstance(found.pop(1), dslc.ModelError)
    assert found == {0: 2, 2: "warnwarn", 3: 4}


def test_a_simulation_gives_the_same_bits(cluster, monkeypatch):
    loaded = model(
        "horizon 1; state x = 1; control u in [-2, 2]; noise W; jump N rate 1; dx = u dt + dW + dN;"
        "running cost x^2; stop when x < -1 cost 3; constraint x <= 3"
    )

    def run(**where):
        given = {"policy": "u = -x", "hold": 0.1, "compare": False, "paths": 60_000}
        return dslc.simulate(loaded, **given, **where).costs

    sent, elsewhere = [], runner._groups_elsewhere
    monkeypatch.setattr(runner, "_groups_elsewhere", lambda *a: sent.append(1) or elsewhere(*a))
    assert run(jobs=1) == run(cluster=cluster.address)
    assert sent


def test_a_sweep_gives_the_same_rows_though_a_worker_is_killed(cluster):
    arrived = []

    def kill_one(position, row):
        arrived.append(position)
        if len(arrived) == 3:
            cluster.workers[0].kill()

    loaded, over = example("unicycle"), {"x": "-2:-1:9"}
    found = dslc.sweep(loaded, over, check=False, cluster=cluster.address, on_row=kill_one)
    assert cluster.workers[0].wait(10) != 0
    assert not found.failed and found.rows == dslc.sweep(loaded, over, check=False, jobs=1).rows


def test_an_address_with_no_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("dslc.solvers.pool.cluster.CONNECTING_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(dslc.ModelError, match=f"no Dask scheduler answers at {address}"):
            pool.opened(cluster=address)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(dslc.ModelError, match=r"\[cluster\]"):
        pool.opened(cluster="unused")
