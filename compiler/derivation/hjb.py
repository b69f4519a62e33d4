"""The HJB equation or variational inequality of one mode, with the conditions at its edges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dslc.compiler.derivation import algebra
from dslc.compiler.derivation.algebra import ZERO, Expr, op
from dslc.compiler.derivation.document import Entry, Equation, Sentence, say
from dslc.compiler.derivation.feedback import Feedback
from dslc.compiler.derivation.hamiltonian import Hamiltonian
from dslc.compiler.derivation.statement import allowed, limit_condition, limit_sides, stop_dates
from dslc.compiler.features import is_random
from dslc.dsl import nodes
from dslc.dsl.calculus import gradient, jacobian
from dslc.dsl.degree import depends
from dslc.dsl.model import Constraint, Control, Stop
from dslc.dsl.nodes import TIME, Node, apply

MOST_FACES = 4  # of one vector constraint, written out one by one
HIGHEST_ORDER = 3  # of the time derivatives of a constraint


class Hjb:
    def __init__(self, hamiltonian: Hamiltonian, feedback: Feedback) -> None:
        self.hamiltonian, self.feedback = hamiltonian, feedback
        self.problem, self.show = hamiltonian.problem, hamiltonian.show
        self.value, self.time = self.show(hamiltonian.value), self.show(TIME)
        chosen = [stop for stop in self.problem.stops if stop.trigger is None]
        self.anytime = [stop for stop in chosen if stop.dates is None]
        self.dated = [stop for stop in chosen if stop.dates is not None]
        self.sabotage = [hamiltonian.after(f) for f in self.problem.failures if f.rate is None]

    def entries(self) -> Iterator[Entry]:
        yield from self._interior()
        yield from map(self._on_dates, self.dated)
        yield from self._end()
        for stop in self.problem.stops:
            if stop.kind == "when" and stop.trigger is not None:
                where = say("where ", self.show.condition(stop.trigger))
                yield Equation(self.value, self.show(self.show.signed(stop.cost)), remark=where)
        for limit in self.problem.constraints:
            if limit.kind != "terminal" and limit.margin.symbols.isdisjoint(self.problem.u.symbols):
                yield from self._boundary(limit)
        for state in self.problem.states:
            if state.kind == "periodic":
                yield say(self.value, " is periodic in ", self.show(state.symbol), ".")
            elif state.kind == "integer":
                yield say("There is one equation for each value of ", self.show(state.symbol), ".")

    def _flow(self, inner: Expr, controls: Sequence[Control]) -> Expr:
        """V_t + the best of `inner` over the controls - discount V."""
        show, hamiltonian = self.show, self.hamiltonian
        if controls:
            ranges = [(show(c.symbol), allowed(c, show)) for c in controls]
            over = (u if within is None else op("in", u, within) for u, within in ranges)
            inner = op(f"{show.best}_over", op("list", *over), inner)
        ageing = (
            ZERO if hamiltonian.values.stationary else show(hamiltonian.derivative([self.time]))
        )
        return algebra.ordered([ageing, inner, show(-self.problem.discount * hamiltonian.value)])

    def _interior(self) -> Iterator[Entry]:
        show, controls = self.show, self.problem.controls
        inner = self.hamiltonian.name if controls else self.hamiltonian.equation.right
        forms = [self._flow(inner, controls)]
        terms, gone = self.feedback.eliminated()
        if gone:
            forms.append(
                self._flow(show.sum_of(terms), [c for c in controls if c.symbol not in gone])
            )
        left: Expr = ZERO
        if self.anytime or self.sabotage or self.problem.horizon_range:
            left = show.name(show.fresh("F"), rank=algebra.VALUE)
            yield from self._inequality(left)
        for i, form in enumerate(forms):
            yield from [say("With the feedback put in,")] * i
            yield Equation(form, ZERO) if left is ZERO else Equation(left, form)
        if any(limit.margin.symbols & self.problem.u.symbols for limit in self.problem.constraints):
            yield say("The controls range over those that meet the constraints.")

    def _inequality(self, flow: Expr) -> Iterator[Entry]:
        show, ends = self.show, self.problem.horizon_range
        yield say("The variational inequality is")
        game = self._game(flow, self.anytime, self.sabotage, self.hamiltonian.value)
        if ends:
            ending = algebra.ordered([show(show.signed(self.problem.terminal)), -self.value])
            late = op("ge", self.time, algebra.number(ends[0]))
            may_end = say("where ", op("and", late, *self._terminal_limits()))
            yield Equation(op(show.best, game, ending), ZERO, remark=may_end)
            yield Equation(game, ZERO, remark=say("elsewhere"))
        else:
            yield Equation(game, ZERO)
        if self.anytime or self.sabotage:
            act = " or ".join(["stop"] * bool(self.anytime) + ["failure"] * bool(self.sabotage))
            yield say(f"A {act} is chosen where ", self.value, " equals its payoff.")
        yield say("While the process goes on, ", op("eq", flow, ZERO), ", with")

    def _game(
        self, going_on: Expr, stops: list[Stop], failed: list[Node], less: Node | None = None
    ) -> Expr:
        """The adversary takes the worse of going on and stopping, and the controller overrules."""
        show = self.show
        for kind, choose, others in (
            ("adversarially", show.worst, failed),
            ("optimally", show.best, []),
        ):
            payoffs = [show.signed(stop.cost) for stop in stops if stop.kind == kind] + others
            options = [show.sum_of([p] if less is None else [p, -less]) for p in payoffs]
            options = [option for option in options if option != going_on]
            if not any(algebra.kind_of(o) == choose and going_on in o.operands for o in options):
                options.insert(0, going_on)
            going_on = op(choose, *options) if len(options) > 1 else options[0]
        return going_on

    def _on_dates(self, stop: Stop) -> Entry:
        later = op("at", self.value, op("after", self.time))
        overruling = [s for s in self.anytime if s.kind == "optimally" != stop.kind]
        when = say("for ", op("in", self.time, stop_dates(stop, self.show)))
        now = op("at", self.value, self.time)
        return Equation(now, self._game(later, [stop, *overruling], []), remark=when)

    def _end(self) -> Iterator[Entry]:
        problem, show = self.problem, self.show
        if problem.is_endless:
            if not self.hamiltonian.values.stationary:
                yield say(
                    "The horizon is infinite, but the problem changes with time, so ",
                    self.value,
                    " does too.",
                )
            yield say(
                "There is no terminal condition: ",
                self.value,
                " is the solution whose discounted mean on optimal paths fades to 0.",
            )
            return
        last = [s for s in self.dated if s.dates is not None and s.dates[-1] == problem.end]
        final = self._game(show(show.signed(problem.terminal)), self.anytime + last, self.sabotage)
        yield Equation(
            self.value, final, remark=say("at ", op("eq", self.time, show(problem.horizon)))
        )
        worst = algebra.number(show.sign * float("inf"))
        if limits := self._terminal_limits():
            yield say("At the horizon the value is ", worst, " unless ", op("and", *limits), ".")

    def _terminal_limits(self) -> list[Expr]:
        limits = (limit for limit in self.problem.constraints if limit.kind == "terminal")
        return [limit_condition(limit, self.show) for limit in limits]

    def _boundary(self, limit: Constraint) -> Iterator[Entry]:
        show, margin = self.show, limit.margin
        edge = op("eq", *sorted(limit_sides(limit, show), key=algebra.rank, reverse=True))
        if limit.kind == "reflect":
            price = show(-show.signed(limit.cost))
            yield say(
                "Where a barrier is met, the slope of ",
                self.value,
                " along its inward normal is ",
                price,
                ".",
            )
        else:
            chance = "no noise or jump may cross the limit, and " * is_random(self.problem)
            rule = f"{chance}the drift may not point out."
            yield say(
                "Where ", edge, f", only controls that keep the state inside are allowed: {rule}"
            )
        for i in range(margin.size if margin.size <= MOST_FACES else 0):
            where = say("where ", edge if margin.size == 1 else op("eq", show(margin[i]), ZERO))
            if limit.kind == "reflect":
                yield Equation(show(self._normal_slope(margin[i])), price, remark=where)
            else:
                yield from self._staying(margin[i], "eq" if limit.equality else "ge", where)

    def _staying(self, margin: Node, relation: str, where: Sentence) -> Iterator[Entry]:
        """Without noise, the margin is differentiated until a control appears in it."""
        u, is_smooth = self.problem.u, not is_random(self.problem) and self.problem.controls
        for _ in range(HIGHEST_ORDER):
            margin = self._approach(margin)
            yield Equation(self.show(margin), ZERO, relation, where)
            if not is_smooth or not margin.symbols or depends(margin, u):
                return
            where = say("where that is 0 too")

    def _normal_slope(self, margin: Node) -> Node:
        normals = [
            (gradient(margin, block.symbol), block.slope) for block in self.hamiltonian.blocks
        ]
        length = apply("sqrt", nodes.total(nodes.dot(normal, normal) for normal, _ in normals))
        return nodes.total(nodes.dot(normal, slope) for normal, slope in normals) / length

    def _approach(self, margin: Node) -> Node:
        """The drift of the margin, by Itô's formula."""
        problem = self.problem
        x, noise = problem.x, problem.diffusion
        terms = [gradient(margin, TIME)]
        terms += [
            _along(gradient(margin, block.symbol), problem.drift[block.rows])
            for block in self.hamiltonian.blocks
        ]
        if noise.size:
            terms.append(apply("sum", (jacobian(gradient(margin, x), x) @ noise) * noise) / 2)
        return nodes.total(terms)


def _along(normal: Node, drift: Node) -> Node:
    """A normal along one axis picks a component."""
    if normal.literal and len(axes := normal.array.nonzero()[0].tolist()) == 1:
        return normal[axes] * drift[axes]
    return nodes.dot(normal, drift)
