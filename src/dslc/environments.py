"""Any model as a Gymnasium environment."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dslc.arguments import FilePath, given_model
from dslc.dsl.errors import ModelError, require_extra
from dslc.dsl.model import Model
from dslc.solvers import choice
from dslc.solvers.online.options import GAME_OPTIONS

if TYPE_CHECKING:
    from dslc.gymnasium_env import ModelEnv


def environment(model: Model | FilePath, *, truth: str = "model", **options: float) -> ModelEnv:
    """The options are `observations`, `hold`, `steps`, `duration`, `reach` and `penalty`.

    Each episode draws the unknowns as the `truth` lines say or, with truth="prior", from the prior.
    """
    require_extra("gymnasium", "gym", "an environment")
    from gymnasium.envs.registration import EnvSpec

    from dslc.gymnasium_env import ModelEnv
    from dslc.solvers.online.game import Game, Rules
    from dslc.solvers.prepared import written_problem

    if truth not in ("model", "prior"):
        raise ModelError('`truth` is "model" or "prior"')
    model, options = (
        given_model(model),
        choice.checked_options("environment", GAME_OPTIONS, options),
    )
    env = ModelEnv(Game(written_problem(model), Rules(**options, from_prior=truth == "prior")))  # type: ignore[arg-type]
    arguments = {"model": model, "truth": truth, **options}
    env.spec = EnvSpec("dslc/Model-v0", "dslc.environments:environment", kwargs=arguments)
    return env
