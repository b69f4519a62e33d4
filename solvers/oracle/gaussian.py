"""-log E[exp(-k g(Y))]/k for a Gaussian Y in up to three dimensions, wherever its mass lies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dslc.compiler.laws import panel_rule
from dslc.compiler.timing import breaks_in
from dslc.dsl.arrays import Array
from dslc.dsl.evaluate import evaluate, substitute
from dslc.dsl.nodes import Node

SCAN_POINTS = {1: 4001, 2: 201, 3: 41}  # along each axis, by the number of axes
RADII = 12.0 * 4.0 ** np.arange(11)  # in standard deviations, of the shells that are searched
MOST_POINTS = 4_500_000
CHUNK = 100_000
NEGLIGIBLE = 32.0  # in the logarithm of the integrand, below its peak

Function = Callable[[Array], Array]


class Unbounded(Exception):
    """g grows so fast, far out, that the expectation is infinite."""


@dataclass(frozen=True)
class Tilted:
    value: float
    error: float
    gradient: Array  # in the mean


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

    with np.errstate(all="ignore"):
        # In one direction, a step or a pulse is found however narrow it is, and ends a panel.
        breaks = np.zeros(0)
        if y.size == 1:
            (scored,) = substitute([g], {y: mean + root * y})
            breaks = np.unique(
                np.concatenate([breaks_in([scored], y, -r, r)[1:-1] for r in RADII[:5]])
            )
        if (box := _box(at, len(mean), k, breaks)) is None:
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
    return Tilted(value, error, np.linalg.solve(root.T, slope)) if np.isfinite(error) else None


def _lattice(box: Array, points: int) -> Array:
    axes = np.meshgrid(*(np.linspace(low, high, points) for low, high in box), indexing="ij")
    return np.stack(axes, -1).reshape(-1, len(box))


def _rule(box: Array, points: int, breaks: Array) -> tuple[Array, Array]:
    """Scores by rows, and the volume that each stands for."""
    if len(box) > 1:
        return _lattice(box, points), np.prod(np.diff(box) / (points - 1), keepdims=True)[0]
    scores, widths = panel_rule(np.union1d(box, breaks.clip(*box[0])), points)
    return scores[:, None], widths


def _peaks(at: Function, dimension: int, k: float) -> Array:
    """The scores of the integrand's highest points. With little noise they can be very far out."""
    found, points = [], SCAN_POINTS[dimension]
    cube, near = (_lattice(np.tile([-1.0, 1.0], (dimension, 1)), count) for count in (points, 9))

    def highest(scores: Array) -> tuple[float, Array]:
        height = np.nan_to_num(
            -(scores**2).sum(1) / 2 - k * at(scores), nan=-np.inf, posinf=np.inf, neginf=-np.inf
        )
        return height.max(), scores[height.argmax()]

    for radius in RADII if k else RADII[:1]:
        shell = cube if radius == RADII[0] else cube[np.abs(cube).max(1) > 0.2]
        height, score = highest(radius * shell)
        for halvings in range(int(np.log2(radius)) + 4):
            height, score = highest(score + near * (2 * radius / points / 2**halvings))
        found.append((height, score))
    top = max(height for height, _ in found)
    if top == np.inf or (k and found[-1][0] == top > -np.inf):
        raise Unbounded
    return np.array([score for height, score in found if height >= top - NEGLIGIBLE])


def _box(at: Function, dimension: int, k: float, breaks: Array) -> Array | None:
    """Standard scores that hold all the mass: widened while any lies at the edge, then narrowed."""
    peaks, points = _peaks(at, dimension, k), SCAN_POINTS[dimension]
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
