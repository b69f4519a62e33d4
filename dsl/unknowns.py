"""The `unknown` statement. An unknown is a symbol while the model is read, and then its mean."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dslc.dsl import functions, limits, nodes, operators
from dslc.dsl.errors import ModelError, closest
from dslc.dsl.evaluate import substitute
from dslc.dsl.expressions import Locals, located
from dslc.dsl.laws import law_kind, read_law
from dslc.dsl.model import Site, Uncertainty, UnknownFunction, UnknownParameter
from dslc.dsl.nodes import SCALAR, Node
from dslc.dsl.parser import Syntax
from dslc.dsl.reader import CONSTANT, OF_CONTROL, Reader, finite

# The value in the text, or the one set in its place: (name, size, written, what) -> value.
Given = Callable[[Syntax, Syntax | None, Syntax, str], Node]
Arguments = tuple[Node, ...]

_GP = "gp(prior = ..., window = 15, noise = 0.02)"
_GP_DEFAULTS = {"window": 50.0, "noise": 0.0, "scale": 1.0, "length": 1.0}
_KERNELS = ("rbf", "matern52")


def split_call(
    call: Syntax, example: str, keywords: Sequence[str]
) -> tuple[Syntax, list[Syntax], dict[str, Syntax]]:
    """The name, the plain arguments and the named ones of what should look like the example."""
    if call.kind not in ("call", "name"):
        raise ModelError(f"write something like `{example}` here", call.span)
    name, *written = call.children
    named: dict[str, Syntax] = {}
    for key, value in (argument.children for argument in written if argument.kind == "keyword"):
        if key.text.lower() in named:
            raise ModelError(f"`{key.text}` is given twice", key.span)
        if key.text.lower() not in keywords:
            hint = closest(key.text, keywords) or f"write `{example}`"
            raise ModelError(f"`{name.text}` takes no `{key.text}`", key.span, hint)
        named[key.text.lower()] = value
    return name, [argument for argument in written if argument.kind != "keyword"], named


def read_amount(reader: Reader, written: Syntax, what: str) -> float:
    """A finite constant that is not negative."""
    amount = float(reader.scalar(written, what, CONSTANT))
    if not 0 <= amount < math.inf:
        raise ModelError(f"{what} must be finite, and not negative", written.span)
    return amount


@dataclass
class Unknowns:
    reader: Reader
    parameters: dict[str, UnknownParameter] = field(default_factory=dict)
    functions: dict[str, UnknownFunction] = field(default_factory=dict)  # their sites come later
    sites: dict[str, dict[Arguments, Site]] = field(default_factory=dict)
    argument_names: dict[str, list[str]] = field(default_factory=dict)
    _priors: dict[str, Syntax | None] = field(default_factory=dict)

    def introduce_parameter(self, statement: Syntax, given: Given) -> Node:
        """Gives its prior mean, as a param."""
        token, size, _, call = statement.children
        if call.kind == "call" and call.children[0].text.lower() == "gp":
            hint = f"name its arguments: `unknown {token.text}(x) ~ gp(...)`"
            raise ModelError("a Gaussian process is the prior of a function", call.span, hint)
        law, written, _ = split_call(call, "normal(mean, std)", ())
        if law_kind(law, written) != "normal":
            raise ModelError("the prior of an unknown parameter is `normal(mean, std)`", call.span)
        mean = given(token, size, written[0], "a prior's mean")
        entries = max(mean.size, self.reader.scope.build(written[1]).size)
        if entries + sum(p.symbol.size for p in self.parameters.values()) > (
            most := limits.UNKNOWN_PARAMETERS
        ):
            raise ModelError(f"the unknown parameters are past the limit of {most} entries")
        symbol = nodes.symbol(token.text, entries)
        stated, std = read_law(self.reader, symbol, law, written, "a prior", CONSTANT).arguments
        if mean.size not in (1, entries) or min(mean.shape) > 1:
            raise ModelError(f"`{token.text}` is {operators.describe(stated.shape)}", token.span)
        mean = nodes.spread(operators.as_column(mean), symbol.shape)
        mean = nodes.param(token.text, finite(mean, "a prior's mean", written[0].span))
        finite(std, "a prior's std", written[1].span)
        self.reader.scope.names[token.text], self.reader.roles[symbol] = symbol, "unknown"
        self.parameters[token.text] = UnknownParameter(
            token.text, symbol, mean, std, statement.span
        )
        return mean

    def introduce_function(self, statement: Syntax) -> None:
        token, size, arguments, call = statement.children
        name = token.text
        law, plain, named = split_call(call, _GP, ("prior", "kernel", *_GP_DEFAULTS))
        if law.text.lower() != "gp" or plain:
            raise ModelError(f"the prior of an unknown function is `{_GP}`", call.span)
        if size:
            raise ModelError("an unknown function gives one number", size.span, "declare several")
        if name.lower() in (*functions.BUILT_IN, "if", "load"):
            raise ModelError(f"`{name}` is a built-in function", token.span, "choose another name")
        kernel = named["kernel"].span.text.strip('"').lower() if "kernel" in named else "rbf"
        if kernel not in _KERNELS:
            raise ModelError("the kernel is `rbf` or `matern52`", named["kernel"].span)
        window, noise, scale, length = (
            read_amount(self.reader, named[key], f"`{key}`") if key in named else default
            for key, default in _GP_DEFAULTS.items()
        )
        if window % 1 or not 1 <= window <= limits.WINDOW:
            message = f"`window` is a whole number from 1 to the limit of {limits.WINDOW}"
            raise ModelError(message, named["window"].span)
        if not scale * length:
            raise ModelError("`scale` and `length` must be positive", call.span)
        self.functions[name] = UnknownFunction(
            name,
            (),
            int(window),
            noise,
            kernel,  # type: ignore[arg-type]
            scale,
            length,
            statement.span,
        )
        self.argument_names[name] = [argument.text for argument in arguments.children]
        self.sites[name], self._priors[name] = {}, named.get("prior")
        self.reader.scope.callables[name] = partial(self._use, name)

    def _use(self, name: str, written: list[Syntax], local: Locals) -> Node:
        arguments = self._arguments(name, written, local)
        if arguments not in self.sites[name]:
            site = self._site(name, arguments)
            for other in self.sites[name].values():
                if other.points.shape[1] != site.points.shape[1]:
                    raise ModelError(f"`{name}` has arguments of another size elsewhere")
            self.sites[name][arguments], self.reader.roles[site.symbol] = site, "unknown function"
        return self.sites[name][arguments].symbol

    def _arguments(self, name: str, written: list[Syntax], local: Locals) -> Arguments:
        if len(written) != len(names := self.argument_names[name]):
            message = f"`{name}` takes {len(names)} argument{'s' * (len(names) != 1)}"
            raise ModelError(message, hint=f"write `{name}({', '.join(names)})`")
        reader, what = self.reader, f"an argument of `{name}`"
        built = (reader.checked(reader.scope.build(w, local), w, what, OF_CONTROL) for w in written)
        return tuple(map(operators.as_column, built))

    def _site(self, name: str, arguments: Arguments) -> Site:
        """A prior that gives a vector makes the function work by element."""
        prior = self._prior(name, arguments)
        if prior.shape == SCALAR:
            return Site(nodes.symbol(name), nodes.stack(arguments).T, prior)
        if any(argument.shape not in (SCALAR, prior.shape) for argument in arguments):
            message = f"the prior of `{name}` gives one number, or one for each entry"
            raise ModelError(f"{message} of its arguments")
        points = nodes.beside(nodes.spread(argument, prior.shape) for argument in arguments)
        return Site(nodes.symbol(name, prior.size), points, prior)

    def _prior(self, name: str, arguments: Arguments) -> Node:
        if (written := self._priors[name]) is None:
            return nodes.zeros()
        return self.applied(written, self.argument_names[name], arguments, "a prior", CONSTANT)

    def applied(
        self,
        body: Syntax,
        names: Sequence[str],
        arguments: Arguments,
        what: str,
        allowed: tuple[str, ...],
    ) -> Node:
        """A formula in these names, which may depend on nothing else but what is allowed."""
        stand_ins = [nodes.symbol(n, a.size) for n, a in zip(names, arguments, strict=True)]
        self.reader.roles |= dict.fromkeys(stand_ins, "argument")
        with located(body.span):
            node = self.reader.scope.build(body, dict(zip(names, stand_ins, strict=True)))
            self.reader.checked(node, body, what, (*allowed, "argument"))
        return substitute([node], dict(zip(stand_ins, arguments, strict=True)))[0]

    def used_functions(self, terms: Sequence[Node]) -> tuple[UnknownFunction, ...]:
        """With the sites that these terms read."""
        held = frozenset().union(*(term.symbols for term in terms))
        return tuple(self._completed(function, held) for function in self.functions.values())

    def _completed(self, function: UnknownFunction, held: frozenset[Node]) -> UnknownFunction:
        used = {at: site for at, site in self.sites[function.name].items() if site.symbol in held}
        if not used:
            return function
        arguments, site = next(iter(used.items()))
        point = nodes.symbol("point", site.points.shape[1])
        ends = np.cumsum([a.size if site.symbol.size == 1 else 1 for a in arguments]).tolist()
        spread = zip([0, *ends], ends, arguments, strict=False)
        prior = self._prior(
            function.name, tuple(nodes.spread(point[i:j], a.shape) for i, j, a in spread)
        )
        return replace(function, sites=tuple(used.values()), argument=point, prior=prior[0])

    def settle(self, uncertainty: Uncertainty | None, params: dict[str, Node]) -> dict[str, Node]:
        """The terms of the offline problem. The scope's unknowns become their priors' means,
        and their variances join `params`.
        """
        if uncertainty is None:
            return {}
        scope = self.reader.scope
        means = {p.symbol: p.mean for p in uncertainty.parameters}
        means |= {
            site.symbol: site.prior for sites in self.sites.values() for site in sites.values()
        }
        scope.names = dict(
            zip(scope.names, substitute([*scope.names.values()], means), strict=True)
        )
        scope.callables = {name: partial(self._prior_at, name) for name in self.functions}
        scope.forget_calls()
        terms = [uncertainty.drift, uncertainty.running, uncertainty.terminal]
        drift, running, terminal = substitute(terms, means)
        if not nodes.is_literal(uncertainty.explore, 0):
            variances = _prior_variances(uncertainty)
            params.update((variance.data, variance) for variance in variances)
            running -= uncertainty.explore * nodes.total(variances)
        return {"drift": drift, "running": running, "terminal": terminal}

    def _prior_at(self, name: str, written: list[Syntax], local: Locals) -> Node:
        return self._prior(name, self._arguments(name, written, local))


def _prior_variances(uncertainty: Uncertainty) -> list[Node]:
    """Of each unknown, summed over its entries or over the points where it is read."""
    found = {p.name: float((p.std.array**2).sum()) for p in uncertainty.parameters}
    found |= {f.name: f.scale**2 * f.points.shape[0] for f in uncertainty.functions}
    return [nodes.param(f"Var({name})", variance) for name, variance in found.items()]
