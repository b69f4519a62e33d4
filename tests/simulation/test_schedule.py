import numpy as np
import pytest

from dslc.compiler.program import Program
from dslc.dsl import nodes
from dslc.dsl.nodes import TIME
from dslc.solvers.policy import piecewise
from dslc.solvers.simulation.schedule import Schedule
from dslc.solvers.simulation.symbols import SCHEDULED, STEP


def test_large_polynomials_by_products_agree_with_horners_rule():
    random, x = np.random.default_rng(0), nodes.symbol("x", 20)
    gain = piecewise("gain", np.array([0, 0.3, 1]), random.normal(size=(2, 6, 15, 20)))
    program = Program([x], [gain @ x, (np.eye(20) * STEP) @ x], SCHEDULED)
    values = {TIME: random.uniform(-0.1, 1.1, 50), STEP: random.uniform(size=50)}
    schedule = Schedule(program)
    assert schedule.rows(values) == pytest.approx(program.schedule(values), abs=1e-13)
    assert len(schedule._polynomials) == 1
