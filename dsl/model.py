"""What a checked `.oc` file says. Every payment is held as a cost: a reward is its negative."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from dslc.dsl import nodes
from dslc.dsl.arrays import Array
from dslc.dsl.errors import Source, Span
from dslc.dsl.nodes import Node

if TYPE_CHECKING:
    from dslc.dsl.reader import Reader


@dataclass(frozen=True, eq=False)
class State:
    name: str
    symbol: Node
    start: Array
    span: Span
    is_vector: bool
    kind: Literal["continuous", "periodic", "integer"] = "continuous"
    limits: tuple[Array, Array] | None = None  # the period, or an integer's first and last value


@dataclass(frozen=True, eq=False)
class Control:
    name: str
    symbol: Node
    span: Span
    is_vector: bool
    lower: Node
    upper: Node
    choices: Array | None = None  # the values that each component may take, if finitely many


@dataclass(frozen=True, eq=False)
class Noise:
    name: str
    size: int
    span: Span


@dataclass(frozen=True, eq=False)
class Law:
    """The distribution of a jump's size. The entries of `symbol` are independent."""

    symbol: Node
    kind: Literal["normal", "uniform", "exponential", "choice"]
    arguments: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Jump:
    """One Poisson process; `jump N[n]` makes n of them."""

    name: str
    rate: Node
    size: Law | None
    shift: Node  # added to the whole state
    cost: Node
    span: Span


@dataclass(frozen=True, eq=False)
class Stop:
    kind: Literal["when", "optimally", "adversarially", "rate"]
    cost: Node
    span: Span
    trigger: Node | None = None  # the condition of "when", or the hazard rate
    dates: Array | None = None  # the only times allowed, in order


@dataclass(frozen=True, eq=False)
class Failure:
    name: str
    components: tuple[int, ...]  # positions in the model's whole control vector
    rate: Node | None  # None where an adversary chooses the time
    stuck: Node
    cost: Node
    span: Span


@dataclass(frozen=True, eq=False)
class Constraint:
    """Each entry of `margin` stays at or above zero, or at zero for an equality."""

    kind: Literal["path", "terminal", "reflect"]
    margin: Node
    equality: bool
    cost: Node  # of each unit that a reflecting barrier pushes
    span: Span


@dataclass(frozen=True, eq=False)
class Claim:
    """An `expect` line, in the user's sign."""

    kind: Literal["value", "control", "V"]
    expected: Node
    tolerance: float | None
    span: Span
    components: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class SolverChoice:
    name: str
    options: Mapping[str, Any]
    span: Span


@dataclass(frozen=True, eq=False)
class UnknownParameter:
    name: str
    symbol: Node
    mean: Node  # of the prior, whose entries are independent
    std: Node
    span: Span
    memory: float | None = None  # the moving average's weight on the past; None for Kalman-Bucy
    noise: float = 0.0  # the standard deviation of a direct sample


@dataclass(frozen=True, eq=False)
class Site:
    """One use of an unknown function, which may read it at several points."""

    symbol: Node  # stands for the function's values, a row for each point
    points: Node  # a row of arguments for each
    prior: Node


@dataclass(frozen=True, eq=False)
class UnknownFunction:
    """A Gaussian process. `scale` and `length` shape its kernel until there are samples to fit."""

    name: str
    sites: tuple[Site, ...]
    window: int
    noise: float
    kernel: Literal["rbf", "matern52"]
    scale: float
    length: float
    span: Span
    argument: Node = nodes.zeros(0)  # noqa: RUF009 (nodes are immutable)
    prior: Node = nodes.zeros()  # noqa: RUF009 (its mean at that one point)

    @property
    def points(self) -> Node:
        return nodes.stack((site.points for site in self.sites), self.sites[0].points.shape[1])


@dataclass(frozen=True, eq=False)
class Switch:
    """A truth that moves on to its next alternative at random."""

    symbol: Node  # which alternative holds, from 0
    count: int
    rate: float


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The terms that hold unknowns, with their symbols still in place."""

    parameters: tuple[UnknownParameter, ...]
    functions: tuple[UnknownFunction, ...]
    drift: Node
    running: Node  # without the exploration term
    terminal: Node
    explore: Node
    # By the symbol of a parameter or a site, where a `truth` line gives one. They may hold TIME,
    # the symbols of `draws`, each drawn once a run, and those of `switches`.
    truths: Mapping[Node, Node]
    draws: tuple[Law, ...]
    switches: tuple[Switch, ...]


@dataclass(frozen=True, eq=False)
class System:
    """The dynamics, payments and rules that a `Model` and a `Problem` have in common.

        dx = drift dt + diffusion dB + the jumps' shifts,    B independent Brownian motions

    x and u stack the symbols of `states` and `controls`, in order.
    """

    states: tuple[State, ...]
    controls: tuple[Control, ...]
    drift: Node
    diffusion: Node
    jumps: tuple[Jump, ...]
    running: Node
    terminal: Node
    horizon: Node
    horizon_range: tuple[float, float] | None  # where the controller chooses the horizon
    discount: Node
    risk: Node
    stops: tuple[Stop, ...]
    failures: tuple[Failure, ...]
    constraints: tuple[Constraint, ...]
    region: Array  # a row for each state: lower, upper; NaN where the model does not say
    guess: Node | None


@dataclass(frozen=True, eq=False)
class Model(System):
    source: Source
    maximize: bool
    params: Mapping[str, Node]
    noises: tuple[Noise, ...]
    claims: tuple[Claim, ...]
    solver: SolverChoice | None
    settings: Mapping[str, Array]  # the params and starts that were set from outside the text
    tables: Mapping[str, Array]  # what `load` read, by file name
    lines: Mapping[str, Span]  # the first statement of each kind: "running", "horizon", ...
    # The other fields say the offline problem: the unknowns' means, and the exploration term.
    uncertainty: Uncertainty | None
    reader: Reader = field(repr=False)  # knows the names, for expressions given later

    @property
    def origins(self) -> Mapping[Node, Span]:
        """Where each operation was first written."""
        return self.reader.scope.origins

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as its text, tables and settings, so that a model can pass between processes."""
        from dslc.dsl.build import build_model

        return build_model, (self.source, dict(self.tables).__getitem__, dict(self.settings))

    def _repr_html_(self) -> str:
        from dslc.dsl.display import model_html

        return model_html(self.source.text, self.settings)

    def __repr__(self) -> str:
        states, controls = (", ".join(v.name for v in vs) for vs in (self.states, self.controls))
        return f"<Model {self.source.name}: states {states}; controls {controls or 'none'}>"


def component_names(variables: tuple[State, ...] | tuple[Control, ...]) -> list[str]:
    return [
        f"{variable.name}[{i + 1}]" if variable.is_vector else variable.name
        for variable in variables
        for i in range(variable.symbol.size)
    ]
