"""The caches save time and can do no harm."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import casadi as ca
import numpy as np
import pytest

from dslc.compiler.native import kernel, kernels, machine
from dslc.dsl import cache


@pytest.fixture
def builds(monkeypatch):
    """`builds()` asks for a kernel as a new process would, and counts the builds so far."""
    x, history = ca.SX.sym("x"), []

    def build():
        history.append(None)
        return ca.Function("f", [x], [3 * x]), {"shape": (1, 2)}

    def count():
        monkeypatch.setattr(kernels, "_loaded", {})
        with ThreadPoolExecutor(3) as pool:
            (triple,) = set(pool.map(lambda _: kernel("triple", build), range(3)))
        value = np.array([2.0])
        triple.bind((), [value], [value])()
        assert (value[0], triple.metadata) == (6, {"shape": [1, 2]})
        return len(history)

    return count


def test_a_function_is_built_once(builds):
    assert (builds(), builds()) == (1, 1)


def test_a_hit_needs_no_casadi(builds):
    cache._source_hash.cache_clear()  # the source may have been edited since the tests began
    builds()
    script = """
import sys, numpy
from dslc.compiler.native import kernel
value = numpy.array([2.0])
kernel("triple", None).bind((), [value], [value])()
print(value[0], "casadi" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "6.0 False\n"


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", bytes.swapcase])
def test_a_damaged_entry_is_replaced(builds, tmp_path, damage):
    builds()
    for path in tmp_path.rglob("*.bin"):
        path.write_bytes(damage(path.read_bytes()))
    assert (builds(), builds()) == (2, 2)


def test_an_unwritable_folder_only_costs_time(builds, tmp_path):
    (tmp_path / "compiled").write_text("a file in the folder's place")
    assert (builds(), builds()) == (1, 2)


@pytest.mark.parametrize("part", ["_source_hash", "describe_host"])
def test_other_source_or_another_host_misses(builds, monkeypatch, part):
    builds()
    monkeypatch.setattr(cache if hasattr(cache, part) else machine, part, lambda: "different")
    assert builds() == 2


def test_another_users_entry_is_not_run(builds, monkeypatch):
    builds()
    monkeypatch.setattr(os, "getuid", lambda: -1, raising=False)
    assert builds() == 2


def test_the_least_recently_used_entries_are_evicted(monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 2500)
    entry = bytes(1000)
    for age, key in enumerate("ab"):
        cache.write(key, entry)
        os.utime(cache._path(key), (age, age))
    cache.read("a")
    cache.write("c", entry)
    assert [cache.read(key) for key in "abc"] == [entry, None, entry]


def test_threads_compile_run_and_unload_kernels_at_once(monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_LOADED", 2)
    monkeypatch.setattr(machine, "_QUICK_CHARACTERS", 0)

    def scaled(factor):
        def build():
            x = ca.SX.sym("x")
            return ca.Function("f", [x], [factor * x])

        values = np.arange(1000.0)[:, None]
        kernel(f"times {factor}", build, ["varying"]).bind((1000,), [values], [values])()
        return values.sum() / 499_500

    factors = [2, 3, 4, 5, 6, 7] * 8
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(scaled, factors)) == factors
