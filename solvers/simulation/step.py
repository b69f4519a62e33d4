"""One step of one path, as nodes.

    events that are owed  ->  exits and decisions at t  ->  the diffusion from t to t + h

    x += drift h + diffusion dW        paid += weight running h        (Euler, or RK4 without noise)

With a value V, the hedge adds weight V_x' diffusion dW, and the second-order term where that is
cheap. Under risk aversion g, dW gains the drift theta = g weight diffusion' V_x instead, and
the likelihood undoes it. Either leaves the mean as it is for any V, and no variance for the true V.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import degree, depends, is_zero
from dslc.dsl.errors import Span
from dslc.dsl.evaluate import substitute
from dslc.dsl.model import Failure, Stop
from dslc.dsl.nodes import TIME, Node, apply, where
from dslc.solvers.simulation import limits
from dslc.solvers.simulation.chances import Round, find_chances, uniforms_for_sizes
from dslc.solvers.simulation.exits import Bridge, compared, precedes
from dslc.solvers.simulation.loop import Loop
from dslc.solvers.simulation.symbols import (
    ARRIVAL,
    CAUTION,
    LATE,
    MODE,
    MOVES,
    NOTHING,
    SPREAD,
    STEP,
    WEIGHT,
    WINDOW,
    Path,
    both,
    is_finite,
    or_zero,
)

PRECEDENCE = ("when", "optimally", "adversarially")
OVERSHOOT = 0.5826  # -zeta(1/2)/sqrt(2 pi)
# Up to which the second-order hedge pays: always; for a quadratic value; and additive noise too.
FEW_STATES, SEVERAL_STATES, MANY_STATES = 3, 8, 32


@dataclass(frozen=True)
class Scheme:
    runge_kutta: bool = False  # for the one path of a problem with nothing random
    hedged: bool = False
    cautious: bool = False  # the hedge serves the exponential of the cost
    coupled: bool = True  # draws come from outside, so that several step lengths can share them
    device: str = "cpu"  # or the torch device that takes the step


class Step:
    def __init__(self, loop: Loop, found: tuple[limits.Limit, ...], scheme: Scheme) -> None:
        self.loop, self.limits, self.scheme = loop, found, scheme
        self.system = system = loop.system
        self.chances = find_chances(loop)
        self.exits = [(i, s) for i, s in enumerate(system.stops) if s.kind == "when"]
        self.inside = limits.inside(system, found)
        self.has_strict_limits = any(limit.watch is None for limit in found)
        self.barriers = len(limits.barriers(system))
        noises = 0 if is_zero(system.diffusion) else system.diffusion.shape[1]
        self.diffusion = system.diffusion if noises else nodes.zeros(system.x.size)
        self.normals = nodes.symbol("normals", noises)
        spare = uniforms_for_sizes(system) * scheme.hedged
        self.uniforms = nodes.symbol("uniforms", self.barriers + spare)

    @cached_property
    def path(self) -> Path:
        """The symbols of a path before the step."""
        system, scheme = self.system, self.scheme
        sizes = {
            "paid": 1,
            "hedge": scheme.hedged,
            "likelihood": scheme.hedged and scheme.cautious,
            **dict.fromkeys(("stop", "ended"), bool(system.stops)),
            "luck": bool(self.exits),
            **dict.fromkeys(("clock", "owed", "busiest"), bool(self.chances)),
            "stream": 2 * bool(self.chances),
            **dict.fromkeys(("depth", "room"), len(self.limits)),
            "late": 2 * system.is_endless,
        }
        symbols = {name: nodes.symbol(name, int(size)) for name, size in sizes.items()}
        return Path(x=system.x, mode=MODE if len(self.loop.modes) > 1 else NOTHING, **symbols)

    @cached_property
    def _is_quadratic(self) -> bool:
        return self.loop.gradient is not None and degree(self.loop.gradient, self.system.x) <= 1

    def advanced(self) -> Path:
        path, moves = self.path, MOVES if self.chances else nodes.number(1)
        if self.chances:
            spare = self.uniforms[self.barriers :]
            path = Round(self.loop, self.chances, lambda n: self.read(n, self.path), spare).played(
                path
            )
        path = self._settled(path, moves, at_horizon=False)
        moved = self._moved(self.looked_at(path))
        if self.chances:  # the state after a jump stays, to show the cause of a fault
            sound = is_finite(nodes.stack([moved.x, moved.paid]))
            moved = replace(moved.needing(sound), x=where(sound, moved.x, path.x))
        path = path.unless(both(path.running, moves), moved)
        if path.late.size:
            path = replace(path, late=path.late + LATE * apply("abs", path.paid - self.path.paid))
        return path

    def finished(self) -> Path:
        path = self.path
        if not self.system.is_endless:
            path = self._settled(path, nodes.number(1), at_horizon=True)
            ending = self._measured(path, at_end=True).paying(self.read(self.system.terminal, path))
            path = path.unless(path.running, ending)
        return path.needing(is_finite(path.x))

    def read(self, node: Node, path: Path) -> Node:
        """An expression at the path's state, moved inside any walls, and in its mode."""
        return self._at(node, path, self._at(self.inside, path, path.x))

    def looked_at(self, path: Path) -> Path:
        """With the held controls renewed, if a sample is due."""
        if self.loop.sampled is self.system.x:
            return path
        kept = path.x.size - self.system.states[-1].symbol.size
        held = where(self._samples(), self.read(self.loop.sampled, path)[kept:], path.x[kept:])
        return replace(path, x=nodes.stack([path.x[:kept], held]))

    def is_dated(self, stop: Stop) -> bool:
        """Whether it is decided at some times only."""
        return stop.dates is not None or (stop.kind == "optimally" and bool(self.loop.terms.hold))

    def _samples(self) -> Node:
        """Whether the controller looks at the state at this step."""
        start = nodes.param("start", self.system.start_time)
        ticks = apply("floor", (WINDOW - start) / nodes.param("hold", self.loop.terms.hold or 1))
        return apply("lt", ticks[0], ticks[1])

    def _at(self, node: Node, path: Path, state: Node) -> Node:
        changes = {self.system.x: state, MODE: path.mode if path.mode.size else nodes.zeros()}
        changes = {old: new for old, new in changes.items() if new is not old}
        return substitute([node], changes)[0]

    def _settled(self, path: Path, decides: Node, at_horizon: bool) -> Path:
        """Everything that happens at an instant, in the order that wins a tie."""
        stops = self.system.stops
        for kind in PRECEDENCE:
            for position, stop in ((i, s) for i, s in enumerate(stops) if s.kind == kind):
                if stop.trigger is not None:
                    sides = [self.read(side, path) for side in compared(stop.trigger)]
                    defined = is_finite(nodes.total(nodes.clip(side, -1, 1) for side in sides))
                    path = path.unless(path.running, path.needing(defined))
                    acts = self.read(stop.trigger, path)
                else:
                    acts = both(decides, self.read(self._chosen(stop, at_horizon), path))
                stopped = path.paying(self.read(stop.cost, path)).stopped(position)
                path = path.unless(both(path.running, acts), stopped)
        for failure, time in self.loop.forced:
            path = self._failed(path, failure, both(decides, _due(np.array([time]))))
        for failure in self.system.failures:
            if failure.rate is None and failure.span in self.loop.decisions:
                wanted = self.read(self._decided(failure.span, continuously=True), path)
                path = self._failed(path, failure, both(decides, wanted))
        return path

    def _chosen(self, stop: Stop, at_horizon: bool) -> Node:
        """Where the policy is silent, nobody stops before the horizon."""
        if stop.span in self.loop.decisions:
            wanted = self._decided(stop.span, continuously=not self.is_dated(stop))
            if stop.dates is None and self.is_dated(stop) and not at_horizon:
                wanted = both(wanted, self._samples())
        elif not at_horizon:
            return nodes.zeros()
        elif stop.kind == "adversarially":
            wanted = apply("lt", self.system.terminal, stop.cost)
        else:
            threats = [s.cost for s in self.system.stops if s.kind == "adversarially"]
            worst = apply("largest", nodes.stack([self.system.terminal, *threats]))
            wanted = apply("lt", stop.cost, worst)
        return wanted if stop.dates is None else both(wanted, _due(stop.dates))

    def _decided(self, span: Span, continuously: bool) -> Node:
        """A rule that is looked at once a step acts late, so its boundary is moved to meet it.

        The shift is the mean overshoot of a random walk (Broadie, Glasserman and Kou, 1997).
        """
        decision = self.loop.decisions[span]
        if continuously and self.normals.size:
            speed = apply("norm", self.diffusion.T @ gradient(decision, self.system.x))
            interval = apply("min", STEP, 2 * (TIME - WINDOW[0]))  # none at the start or the end
            decision += or_zero(OVERSHOOT * apply("sqrt", interval) * speed)
        return apply("le", 0, decision)

    def _failed(self, path: Path, failure: Failure, happens: Node) -> Path:
        if not path.mode.size:
            return path
        mode = self.read(self.loop.successors[failure.span], path)
        failed = replace(path.paying(self.read(failure.cost, path)), mode=mode)
        return path.unless(both(both(path.running, happens), apply("ne", mode, path.mode)), failed)

    def _measured(self, path: Path, at_end: bool) -> Path:
        margins = [
            self._at(limit.margin, path, path.x) if limit.is_wall else self.read(limit.margin, path)
            for limit in self.limits
        ]
        return limits.measured(path, self.limits, margins, at_end)

    def _moved(self, path: Path) -> Path:
        system, noise = self.system, self.read(self.diffusion, path)
        path = self._measured(path, at_end=False)
        moved = self._drifted(path)
        if self.normals.size:
            moved = self._shaken(path, moved, noise)
        moved = limits.reflected(system, path.x, moved, noise, self.uniforms)
        if self.exits:
            moved = self._watched(path, moved, noise)
        if self.chances:
            moved = replace(moved, owed=path.owed + STEP)
        return replace(moved, x=limits.wrapped(system, moved.x))

    def _drifted(self, path: Path) -> Path:
        system, size = self.system, self.system.x.size
        drift, running = self.read(system.drift, path), self.read(system.running, path)
        euler = replace(path, x=path.x + STEP * drift, paid=path.paid + WEIGHT * STEP * running)
        if not self.scheme.runge_kutta:
            return euler
        slope = total = nodes.stack([drift, running])
        middle = TIME + STEP / 2
        for share, time, weight in ((0.5, middle, 2), (0.5, middle, 2), (1.0, ARRIVAL, 1)):
            fading = apply("exp", -system.discount * share * STEP)
            stage = replace(path, x=limits.wrapped(system, path.x + share * STEP * slope[:size]))
            later = substitute([system.drift, system.running], {TIME: time})
            slope = nodes.stack([self.read(later[0], stage), fading * self.read(later[1], stage)])
            total += weight * slope
        change = total * (STEP / 6)
        # A stage may look past an exit, where the model need not be defined.
        return euler.unless(
            is_finite(change), replace(path, x=path.x + change[:size]).paying(change[size])
        )

    def _shaken(self, path: Path, moved: Path, noise: Node) -> Path:
        increment, value, slope = SPREAD * self.normals, self.loop.value, self.loop.gradient
        # Scaling the matrix is free where that is done once a step, unless the matrix is large.
        is_large = min(noise.shape) > SEVERAL_STATES
        shock = noise @ increment if is_large else (noise * SPREAD) @ self.normals
        if value is None or slope is None or not self.scheme.hedged:
            return replace(moved, x=moved.x + shock)
        place = path
        if self._is_quadratic:  # then the hedge is exact about where the step is centred
            place, (slope,) = moved, substitute([slope], {TIME: ARRIVAL})
        exposure = or_zero(WEIGHT * (noise.T @ self.read(slope, place)))
        convexity = self._convexity(slope, place, noise)
        moved = replace(moved, x=moved.x + shock)
        if not self.scheme.cautious:
            return replace(moved, hedge=path.hedge + nodes.dot(exposure, increment) + convexity)
        tilt = CAUTION * exposure
        return replace(
            moved,
            x=moved.x + noise @ (tilt * STEP),
            likelihood=path.likelihood - nodes.dot(tilt, increment + tilt * (STEP / 2)),
            hedge=path.hedge + or_zero(path.stake(self.read(value, path))) * convexity,
        )

    def _convexity(self, slope: Node, path: Path, noise: Node) -> Node:
        """The value's second-order change over the step, less its mean."""
        x, increment = self.system.x, SPREAD * self.normals
        cheap = x.size <= (SEVERAL_STATES if depends(self.diffusion, x) else MANY_STATES)
        if x.size > FEW_STATES and not (cheap and self._is_quadratic):
            return nodes.zeros()
        curvature = or_zero(WEIGHT / 2 * (noise.T @ self.read(jacobian(slope, x), path) @ noise))
        mean = STEP * apply("sum", curvature * np.eye(increment.size))
        return nodes.dot(increment, curvature @ increment) - mean

    def _watched(self, path: Path, moved: Path, noise: Node) -> Path:
        """Ends the path at the first exit that it meets during the step."""
        x = self.system.x
        bridge = Bridge(x, self.read(x, path), moved.x, noise)
        crossings = [bridge.crossing(s.trigger) for _, s in self.exits if s.trigger is not None]
        survival, first, ended = nodes.number(1), crossings[0], moved
        for (position, stop), crossing in zip(self.exits, crossings, strict=True):
            survival *= 1 - crossing.chance
            share, state = crossing.share, crossing.state
            time = TIME + share * STEP
            # Just short of the boundary, for a payment that is undefined beyond it.
            cost, short = (
                substitute([stop.cost], {x: place, TIME: time})[0]
                for place in (state, state + 1e-7 * (bridge.start - state))
            )
            cost = where(is_finite(cost), cost, short)
            there = replace(moved, x=state, paid=path.paid + share * (moved.paid - path.paid))
            there = there.paying(apply("exp", -self.system.discount * share * STEP) * cost)
            wins = nodes.number(1) if ended is moved else precedes(crossing, first)
            ended = ended.unless(wins, there.stopped(position, time))
            first = first.unless(wins, crossing, where(wins, crossing.chance, first.chance))
        survived = replace(moved, luck=path.luck / survival)
        return survived.unless(apply("le", survival, path.luck), ended)


def _due(dates: Array) -> Node:
    """Whether any of the dates falls at this step."""
    listed = nodes.param("dates", dates)
    return apply("largest", apply("lt", WINDOW[0], listed) * apply("le", listed, WINDOW[1]))
