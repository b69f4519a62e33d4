"""Random inputs: the generator, the distributions and the indexing."""

import casadi as ca
import numpy as np
import pytest
from scipy import stats

from dslc.compiler.native import kernel

Z = ca.SX.sym("z", 3)


def draw(role, steps, paths, seed=1, path=0, step=0):
    function = kernel("tests: three draws", lambda: ca.Function("f", [Z], [Z]), [role])
    numbers = np.empty((steps, paths, 3))
    call = function.bind((steps, paths), [], [numbers])
    call.seek(seed, path, step)
    call()
    return numbers


def philox(counter, key, rounds=7):
    (a, b, c, d), (left, right) = counter, key
    for _ in range(rounds):
        first, second = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = second[0] ^ b ^ left, second[1], first[0] ^ d ^ right, first[1]
        left, right = (left + 0x9E3779B9) % 2**32, (right + 0xBB67AE85) % 2**32
    return a, b, c, d


def test_the_reference_gives_the_published_answers():
    assert philox((0, 0, 0, 0), (0, 0), 10) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox((0, 0, 0, 0), (0, 0), 7) == (0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48)


def test_uniforms_are_philox_words():
    numbers = draw("uniform", 1, 32, seed=0xF99F31D0_A4093822, path=2**33 + 64, step=5)[0]
    for lane in range(16):
        a, b, c, d = philox((32 + lane, 5, 2, 3), (0xA4093822, 0xF99F31D0))
        expected = [((high << 20 | low >> 12) + 0.5) / 2**52 for high, low in ((a, b), (c, d))]
        assert numbers[[lane, lane + 16], 2].tolist() == expected


def test_normals_are_box_muller_pairs_of_philox_words():
    pairs = draw("normal", 200, 64, seed=9)[:, [3, 19], 0]
    for step, pair in enumerate(pairs):
        high, low, _, _ = philox((3, step, 0, 0), (9, 0))
        radius = np.sqrt(-2 * np.log(((high << 20 | low >> 12) + 0.5) / 2**52))
        angle = ((low % 2**23 | 1) / 2**23 - 0.5) * np.pi / 2
        expected = (-1) ** (low >> 23) * radius * np.array([np.cos(angle), np.sin(angle)])
        np.testing.assert_allclose(pair, expected[:: (-1) ** low], rtol=1e-9)


@pytest.mark.parametrize(("role", "law"), [("normal", stats.norm), ("uniform", stats.uniform)])
def test_distribution(role, law):
    numbers = draw(role, 50, 10_000).ravel()
    counts = np.histogram(law.cdf(numbers), 1000, (0, 1))[0]
    assert 1e-3 < stats.chisquare(counts).pvalue < 1 - 1e-3
    for order in range(1, 7):
        spread = np.sqrt((law.moment(2 * order) - law.moment(order) ** 2) / numbers.size)
        assert abs(np.mean(numbers**order) - law.moment(order)) < 4 * spread


def test_normal_tails(compiled):
    z, tally, levels = ca.SX.sym("z"), ca.SX.sym("tally", 4), np.array([3.0, 4.0, 5.0, 5.5])
    function = compiled([tally, z], [tally + (ca.fabs(z) > levels)], ["varying", "normal"])
    counts, steps = np.zeros((4, 512)).T, 500_000
    function.bind((steps, 512), [counts], [counts])()
    expected = 2 * stats.norm.sf(levels) * steps * 512
    assert np.all(abs(counts.sum(axis=0) - expected) < 3 * np.sqrt(expected))


@pytest.mark.parametrize("power", [1, 2])
def test_paths_steps_draws_seeds_and_kinds_are_independent(power):
    sources = [draw(role, 2, 64 * 2000, seed) for role in ("normal", "uniform") for seed in (0, 1)]
    # One column for each place in a group of paths that shares a block or sits next to one.
    groups = np.array(sources).reshape(4, 2, 2000, 64, 3)[:, :, :, [0, 1, 16, 32, 48]]
    columns = np.moveaxis(groups, 2, -1).reshape(-1, 2000) ** power
    scores = np.corrcoef(columns)[np.triu_indices(len(columns), 1)] * np.sqrt(2000)
    assert abs(scores).max() < 5
    assert scores.std() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("role", ["normal", "uniform"])
def test_any_split_gives_the_same_numbers(role):
    whole = draw(role, 4, 3000)
    for path, paths, step in [(0, 1, 0), (63, 2, 1), (64, 64, 3), (5, 2900, 2), (1000, 37, 0)]:
        part = draw(role, 4 - step, paths, path=path, step=step)
        np.testing.assert_array_equal(part, whole[step:, path : path + paths])


def test_euler_steps_in_blocks_with_draws_split_over_inputs(compiled):
    x, rate, first, rest = ca.SX.sym("x"), ca.SX.sym("rate"), ca.SX.sym("z"), ca.SX.sym("w", 2)
    roles = ["varying", "normal", "shared", "normal"]
    euler = compiled([x, first, rate, rest], [rate * x + first - rest[1]], roles)
    state, rates = np.ones((3, 1, 100, 1)), np.linspace(0.5, 1, 6)
    call = euler.bind((3, 6, 100), [state, rates.reshape(6, 1, 1)], [state])
    call.seek(seed=1)
    call()
    expected = np.ones(300)
    for factor, z in zip(rates, draw("normal", 6, 300), strict=True):
        expected = factor * expected + z[:, 0] - z[:, 2]
    np.testing.assert_allclose(state.ravel(), expected, atol=1e-14)
