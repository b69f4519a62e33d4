"""Interrupts, kills, full disks, damaged files and shared caches."""

import copy
import io
import json
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import example, model

import dslc
from dslc.solvers import storage


def python(program, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", program], env=os.environ | environment, **pipes)


def ended(process):
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    return process.returncode, out, err


COSTS = "running cost u^2; terminal cost x^2"
STUBBORN = {
    "python": "while True: pass",
    "native code": "hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)",
    "a finaliser": "type('Slow', (), {'__del__': lambda _: time.sleep(999)})(); time.sleep(999)",
    "a library that raises another error": "try: time.sleep(999)\n    finally: raise ImportError",
}


@pytest.mark.parametrize("place", STUBBORN)
def test_ctrl_c_ends_a_command_quietly_in(place):
    process = python(
        "import hashlib, os, signal, threading, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from dslc.interrupts import ending_promptly\n"
        "with ending_promptly():\n"
        "    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()\n"
        f"    {STUBBORN[place]}"
    )
    assert ended(process) == (130, "", "")


@pytest.mark.parametrize("solver", ["oracle", "ilqg", "grid", "path-integral", "mppi"])
def test_an_interrupt_passes_through_a_solver_and_leaves_it_sound(solver):
    def interrupt(*_):
        raise KeyboardInterrupt

    loaded = model("horizon 1; state x = 1; control u; noise W; dx = u dt + 0.1 dW;" + COSTS)
    with pytest.raises(KeyboardInterrupt):
        dslc.solve(loaded, solver, check=False, tol=0.05, progress=interrupt)
    solution = dslc.solve(loaded, solver, check=False, tol=0.05)
    assert solution.value() == pytest.approx(0.5 + 0.01 * np.log(2), rel=0.05)


WRITE = "from dslc.solvers.storage import replacing\nwith replacing({!r}) as file:\n    "


def test_a_kill_or_a_full_disk_leaves_the_old_output(tmp_path):
    (path := tmp_path / "out").write_text("precious")
    write = WRITE.format(str(path)) + "file.write(bytes(99_999)); file.flush()"
    full = python("import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))\n" + write)
    assert "cannot write" in ended(full)[2]
    assert list(tmp_path.iterdir()) == [path]
    killed = python("import os\n" + write + "; os.kill(os.getpid(), 9)")
    assert ended(killed)[0] == -signal.SIGKILL
    assert path.read_text() == "precious"


def test_a_replaced_output_keeps_its_permissions(tmp_path):
    (path := tmp_path / "out").touch(0o600)
    with storage.replacing(path) as file:
        file.write(b"new")
    assert (path.stat().st_mode & 0o777, path.read_text()) == (0o600, "new")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_a_full_standard_output_is_a_message():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        command = [sys.executable, "-m", "dslc", "examples", "lqg"]
        ran = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert ran.returncode == 1
    assert ran.stderr.strip() == "error: cannot write the output: No space left on device"


def test_numbas_cache_may_be_shared_damaged_or_unwritable(tmp_path):
    (tmp_path / "loop.py").write_text(
        "from numba import njit\nfrom dslc.compiler.numba_cache import cached_on_disk\n"
        "@cached_on_disk\n@njit\ndef double(x): return 2*x\n"
    )
    program = f"import sys; sys.path.append({str(tmp_path)!r}); from loop import double\n"
    program += "print(double(21), len(double.stats.cache_hits))"

    def started(folder="cache"):
        return python(program, DSLC_CACHE=str(tmp_path / folder))

    assert [ended(process)[1][:2] for process in (started(), started())] == ["42", "42"]
    assert ended(started()) == (0, "42 1\n", "")
    (entry,) = (tmp_path / "cache").rglob("*.bin")
    entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    assert ended(started()) == ended(started("loop.py/cache")) == (0, "42 0\n", "")


def test_threads_may_read_compile_and_solve_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("DSLC_CACHE", str(tmp_path))
    # Each has a structure that no other test compiles, and each is met by two threads.
    jobs = [(solver, f"u^2 + {cost}") for solver, cost in COSTLY.items() for _ in range(2)]

    def value(job):
        text = "horizon 1; state x = 1; control u; noise W; dx = u dt + 0.3 dW; running cost "
        return dslc.solve(model(text + job[1]), job[0], check=False, tol=0.02).value()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(jobs)) as pool:
            together = list(pool.map(value, jobs))
    finally:
        sys.setswitchinterval(interval)
    assert together[::2] == together[1::2] == list(map(value, jobs[::2]))


COSTLY = {
    "oracle": "cosh(t)*x^2",
    "ilqg": "cosh(x)*atan(2 + t)",
    "grid": "atan(x)^2",
    "path-integral": "tanh(x)^2 + x^2",
}


@pytest.fixture(scope="module")
def saved():
    content = storage.to_bytes(dslc.solve(example("actuator_hazard"), check=False))
    arrays = dict(np.load(io.BytesIO(content)))
    return json.loads(arrays.pop("header").tobytes()), arrays


def opened(header, arrays):
    file = io.BytesIO()
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return storage.from_bytes(file.getvalue())


@pytest.mark.parametrize(
    "operations",
    [
        [["gather", "far", -1]],
        [["param", "one"], ["symbol", 0], ["locate", None, -2, -1]],
        [["param", "none"], ["symbol", 0], ["lookup", None, -2, -1]],
        [["symbol", 0], ["lookup", None, -1, -1]],
        [["param", "long"], ["transpose", None, -1], ["matmul", None, -2, -1]],
        [["param", "long"], ["param", "pair"], ["add", None, -2, -1]],
        [["load", None, -1]],
    ],
)
def test_a_saved_policy_cannot_make_a_kernel_read_out_of_bounds(saved, operations):
    header, arrays = copy.deepcopy(saved)
    arrays |= {"far": np.array([[10**9]]), "one": np.ones((1, 1)), "none": np.ones((0, 1))}
    arrays |= {"long": np.ones((10**5, 1)), "pair": np.ones((2, 1))}
    assert opened(header, arrays).value() == header["summary"]["value"]
    header["policy"]["operations"] += operations
    with pytest.raises(dslc.ModelError, match="damaged"):
        opened(header, arrays)


def test_opening_a_solution_unpickles_nothing_and_reads_no_other_file(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    header, arrays = saved
    (table := tmp_path / "table.csv").write_text("1")
    reading = header | {"text": header["text"] + f'\nparam secret = load("{table}")'}
    for damaged in ((header, arrays | {"extra": np.array([Trap()])}), (reading, arrays)):
        with pytest.raises(dslc.ModelError, match="damaged"):
            opened(*damaged)
    assert list(tmp_path.iterdir()) == [table]


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def test_any_change_to_a_saved_solution_is_refused_or_harmless(saved):
    chance, refused = random.Random(0), 0
    for _ in range(150):
        header, arrays = copy.deepcopy(saved)
        tree, key = chance.choice(list(places(chance.choice([header, header["summary"], arrays]))))
        if tree is arrays:
            array = arrays[key]
            tree[key] = chance.choice([array[1:], array.T, -array, array.ravel(), array * np.nan])
        else:
            tree[key] = chance.choice([None, 0, 1, -1, 7, 1e300, "array0", "add", [], [0], {}])
        try:
            solution = opened(header, arrays)
            json.dumps(solution.to_dict(), allow_nan=False)
            assert solution.policy(0.5).shape == (1,)
            solution.value(0.5), solution.gradient(0.5), solution.stop(0.5), repr(solution)
        except dslc.ModelError:
            refused += 1
    assert 30 < refused < 150
