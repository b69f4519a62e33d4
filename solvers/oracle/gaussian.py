"""-log E[exp(-k g(Y))]/k for a Gaussian Y in up to three dimensions, wherever its mass lies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dslc.compiler.laws import panel_rule
from dslc.compiler.magnitudes import sized
from dslc.compiler.timing import breaks_in
from dslc.dsl.arrays import Array
from dslc.dsl.degree import degree
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import Node
from dslc.solvers.oracle.strata import Strata, Tilted

SCAN_POINTS = {1: 4001, 2: 201, 3: 41}  # along each axis, by the number of axes
RADII = 12.0 * 4.0 ** np.arange(11)  # in standard deviations, of the shells that are searched
MOST_POINTS = 4_500_000
CHUNK = 100_000
NEGLIGIBLE = 32.0  # in the logarithm of the integrand, below its peak
FARTHEST = 1e100  # in standard deviations: here the fastest growth has won, whatever its factor
LAST_DENSITY = 35.0  # in standard deviations; not much further, the density underflows
STAGES = ((12_000, 2), (60_000, 4), (300_000, 8))  # cells, and pairs of points in each
CLEAR = 1e-4  # of the integrand's size: sampling that is this sharp may confirm the lattice

Function = Callable[[Array], Array]


class Unbounded(Exception):
    """g grows so fast, far out, that the expectation is infinite."""


def tilted_gaussian(
    g: Node, y: Node, mean: Array, covariance: Array, k: float, allowed: Callable[[float], float]
) -> Tilted | None:
    """None where g has no value, or the mass is not found. For k = 0 it is E[g(Y)]."""
    variances, axes = np.linalg.eigh(covariance)
    if variances.min() <= 1e-13 * variances.max():
        return None
    # Turned, so that no kink runs along the lattice, where its errors would all add up.
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=covariance.shape))[0]
    root = axes * np.sqrt(variances) @ turn

    def at(scores: Array) -> Array:
        chunks = np.array_split(scores, len(scores) // CHUNK + 1)
        return np.concatenate(
            [evaluate([g], {y: (mean + c @ root.T)[..., None]})[0][:, 0, 0] for c in chunks]
        )

    (scored,) = substitute([g], {y: mean + root @ y})
    with np.errstate(all="ignore"):
        if _outgrows_the_density(scored, y, k):
            raise Unbounded
        # In one direction, a step or a pulse is found however narrow it is, and ends a panel.
        breaks = np.zeros(0)
        if y.size == 1:
            breaks = np.unique(
                np.concatenate([breaks_in([scored], y, -r, r)[1:-1] for r in RADII[:5]])
            )
        peaks = _tilted_peaks(scored, y, k) if k else _plain_peaks(scored, y)
        if peaks is None or (box := _box(at, peaks, k, breaks)) is None:
            return None
        # Sizes with no common factor, so that a kink falls at another place in each.
        points, values = SCAN_POINTS[len(mean)] // 2, []
        while points ** len(mean) <= MOST_POINTS:
            value, slope, size = _integral(at, *_rule(box, points, breaks), k)
            values.append(value)
            error = 3 * float(np.ptp(values[-3:])) + 1e-13 * size
            if len(values) >= 3 and error <= max(
                1e-10 * size, 1e-4 * allowed(value) * (points ** len(mean) > 1e5)
            ):
                break
            points = int(points * (3.1 if len(mean) == 1 else 1.47)) + 1
        found = Tilted(value, error, slope)
        if y.size > 1 and np.isfinite(error) and degree(g, y) > 2:
            strata = Strata(scored, y, at, k, value, 4 * max(np.abs(box).max(), RADII[0]))
            found = _confirmed(found, strata, allowed, CLEAR * size)
    if not np.isfinite(found.value + found.error):
        return None
    return replace(found, gradient=np.linalg.solve(root.T, found.gradient))


def _confirmed(
    lattice: Tilted, strata: Strata, allowed: Callable[[float], float], clear: float
) -> Tilted:
    """The lattice's far sharper result, unless there is something that it may have missed."""
    for cells, pairs in STAGES:
        strata.refine(cells)
        found = strata.sample(pairs)
        if found.error <= min(clear, allowed(found.value) / 4):
            break
    agrees = abs(found.value - lattice.value) <= found.error + lattice.error
    is_clear = found.error <= max(clear, allowed(found.value) / 4)
    return lattice if agrees and is_clear and lattice.error < found.error else found


def _outgrows_the_density(g: Node, z: Node, k: float) -> bool:
    directions = _lattice(np.tile([-1.0, 1.0], (z.size, 1)), 2 if z.size == 1 else 24)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    values, sizes = sized(g, z, FARTHEST * directions)
    fall = FARTHEST**2 / 2 * (1 + 1e-9)
    grows = (k * values < 0) & (sizes > np.log(fall) - np.log(abs(k))) if k else sizes > fall
    return bool(grows.any())


def _lattice(box: Array, points: int) -> Array:
    axes = np.meshgrid(*(np.linspace(low, high, points) for low, high in box), indexing="ij")
    return np.stack(axes, -1).reshape(-1, len(box))


def _rule(box: Array, points: int, breaks: Array) -> tuple[Array, Array]:
    """Scores by rows, and the volume that each stands for."""
    if len(box) > 1:
        return _lattice(box, points), np.prod(np.diff(box) / (points - 1), keepdims=True)[0]
    scores, widths = panel_rule(np.union1d(box, breaks.clip(*box[0])), points)
    return scores[:, None], widths


def _summits(lift: Function, dimension: int, points: int) -> tuple[Array, Array]:
    """The height and the scores of the highest point of the lifted log density, in each shell."""
    found = []
    cube, near = (_lattice(np.tile([-1.0, 1.0], (dimension, 1)), count) for count in (points, 9))

    def highest(scores: Array) -> tuple[float, Array]:
        height = np.fmax(lift(scores) - (scores**2).sum(1) / 2, -np.inf)
        return height.max(), scores[height.argmax()]

    for radius in RADII:
        shell = cube if radius == RADII[0] else cube[np.abs(cube).max(1) > 0.2]
        height, score = highest(radius * shell)
        for halvings in range(int(np.log2(radius)) + 4):
            height, score = highest(score + near * (2 * radius / points / 2**halvings))
        found.append((height, score))
    return np.array([height for height, _ in found]), np.array([score for _, score in found])


def _tilted_peaks(g: Node, z: Node, k: float) -> Array:
    """The scores of the integrand's highest points. With little noise they can be very far out."""

    def lift(scores: Array) -> Array:
        values = evaluate([g], {z: scores[..., None]})[0][:, 0, 0]
        return -k * (values if np.isfinite(values).all() else sized(g, z, scores)[0])

    heights, scores = _summits(lift, z.size, SCAN_POINTS[z.size])
    if (top := heights.max()) == np.inf or heights[-1] == top > -np.inf:
        raise Unbounded
    return np.asarray(scores[heights >= top - NEGLIGIBLE])


def _plain_peaks(g: Node, z: Node) -> Array | None:
    """The same for k = 0, where g itself lifts the density. None if floats cannot hold one."""
    origin = np.zeros((1, z.size))
    if degree(g, z) <= 20:
        return origin

    def lift(scores: Array) -> Array:
        return np.nan_to_num(sized(g, z, scores)[1], nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    heights, scores = _summits(lift, z.size, SCAN_POINTS[z.size] // 2)
    if heights[-1] > -1e-9 * RADII[-1] ** 2:  # the integrand barely falls, if at all
        return None
    scores = scores[heights > max(heights.max() - NEGLIGIBLE, np.log(np.finfo(float).tiny))]
    is_held = np.isfinite(evaluate([g], {z: scores[..., None]})[0]).all()
    is_near = (np.linalg.norm(scores, axis=1) < LAST_DENSITY).all()
    return np.vstack([origin, scores]) if is_held and is_near else None


def _box(at: Function, peaks: Array, k: float, breaks: Array) -> Array | None:
    """Standard scores that hold all the mass: widened while any lies at the edge, then narrowed."""
    dimension = peaks.shape[1]
    points = SCAN_POINTS[dimension]
    box = np.stack([peaks.min(0) - RADII[0], peaks.max(0) + RADII[0]], 1)
    between = np.append(breaks, (breaks[1:] + breaks[:-1]) / 2).reshape(-1, dimension)
    for _ in range(60):
        scores = np.vstack([_lattice(box, points), peaks, between])
        values = at(scores)
        prior = -(scores**2).sum(1) / 2
        height = np.fmax(prior - k * values, -np.inf)
        if np.isnan(values[prior > -NEGLIGIBLE]).any() or not np.isfinite(height.max()):
            return None
        # Where k g is small, the mass that matters is that of g itself.
        mass = np.fmax(height + np.log(np.abs(values) + np.abs(values[height.argmax()])), -np.inf)
        held = scores[(mass > mass.max() - NEGLIGIBLE) | (height > height.max() - NEGLIGIBLE)]
        width = box[:, 1:] - box[:, :1]
        found = np.stack([held.min(0), held.max(0)], 1) + width / (points - 1) * [-1, 1]
        at_edge = (found - box) * [-1, 1] > width / (2 * points)
        if at_edge.any():
            box = box + at_edge * width * [-1, 1]
        elif (np.diff(found) > width / 2).all():
            return np.asarray(found)
        else:
            box = found
    return None


def _integral(at: Function, scores: Array, cell: Array, k: float) -> tuple[float, Array, float]:
    """The value, its gradient in the scores, and the size of the terms that make it up."""
    values = at(scores)
    prior = -(scores**2).sum(1) / 2 + np.log(cell) - scores.shape[1] * np.log(2 * np.pi) / 2
    height = prior - k * values
    weights = np.nan_to_num(np.exp(height - np.nanmax(height)))
    is_slight = abs(k) * np.ptp(values[(weights > 1e-12) | ((scores**2).sum(1) < 56)]) < 1
    weights, values = weights / weights.sum(), np.where(weights > 0, values, 0)
    middle, size = weights @ values, float(weights @ np.abs(values))
    # Where the tilt is slight throughout, a logarithm would lose digits.
    if not k or (is_slight and (scores.min(0) < -7).all() and (scores.max(0) > 7).all()):
        change = np.expm1(-k * (values - middle)) / -k if k else values - middle
        change = change * np.exp(prior) * (weights > 0)
        mean = change.sum()
        return (
            middle + (np.log1p(-k * mean) / -k if k else mean),
            change @ scores / (1 - k * mean),
            size,
        )
    peak = np.nanmax(height)
    value = -(peak + np.log(np.nansum(np.exp(height - peak)))) / k
    return value, -(weights @ scores) / k, size + abs(value) + 1 / abs(k)
