"""The agents `a2c` and `ppo`: Stable-Baselines3, trained on truths drawn from the prior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import stable_baselines3
from gymnasium.spaces import Box
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from dslc.dsl.arrays import Array
from dslc.solvers.dare.training import one_thread
from dslc.solvers.online.game import LARGEST, Game, Rules
from dslc.solvers.online.trial import Arena, Episode

SIDE_BY_SIDE = 64  # episodes in training
DECISIONS = 10  # in a training episode, unless `hold` says otherwise
TRAINING = 200_000  # decisions in all
_TRAINING_RUNS = 2**61  # the number of the first, which no trial reaches
# A2C takes one gradient step a rollout, so it needs short ones and a higher rate to get anywhere.
_SETTINGS: dict[str, dict[str, Any]] = {
    "a2c": {"n_steps": 5, "learning_rate": 2e-3, "normalize_advantage": True},
    "ppo": {"n_steps": 32, "batch_size": 256},
}


class _Episodes(VecEnv):  # type: ignore[misc]
    """They all start together. One that stops early idles, for no reward, until the rest end."""

    def __init__(self, game: Game, seed: int) -> None:
        self.game, self.arena, self.first, self.render_mode = (
            game,
            game.arena(seed),
            _TRAINING_RUNS,
            None,
        )
        seen = Box(-LARGEST, LARGEST, (len(game.observation_names),), np.float64)
        super().__init__(SIDE_BY_SIDE, seen, Box(-1, 1, (len(game.counts),)))

    def reset(self) -> Array:
        self.episode = self.game.episode(self.arena, self.first, SIDE_BY_SIDE)
        self.first += SIDE_BY_SIDE
        return self.game.observe(self.episode)

    def step_async(self, actions: Array) -> None:
        self.actions = actions.astype(float)

    def step_wait(self) -> tuple[Array, Array, Any, list[dict[str, Any]]]:
        rewards, is_over = (
            self.game.turn(self.episode, self.actions).rewards,
            self.episode.runs.is_over,
        )
        seen = self.reset() if is_over else self.game.observe(self.episode)
        return seen, rewards, np.full(SIDE_BY_SIDE, is_over), [{} for _ in rewards]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name)] * SIDE_BY_SIDE

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * SIDE_BY_SIDE

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> Sequence[Any]:
        return [getattr(self, method_name)(*args, **kwargs)] * SIDE_BY_SIDE

    def close(self) -> None:
        pass


class Reinforced:
    """In a trial it acts at every observation, on the mean of its policy."""

    most_runs = 2048

    def __init__(self, name: str, arena: Arena, rules: Rules, training: int, device: str) -> None:
        written = arena.beliefs.written
        self.game = Game(written, replace(rules, from_prior=True))
        self.estimator, self.method = (
            self.game.estimator,
            f"{name.upper()}, on {training:,} decisions",
        )
        times = self.game.world.times
        gamma = float(np.exp(-float(written.discount) * times[min(rules.hold, len(times) - 1)]))
        self.scaled = VecNormalize(_Episodes(self.game, arena.seed), gamma=gamma)
        with one_thread():
            self.network = getattr(stable_baselines3, name.upper())(
                "MlpPolicy",
                self.scaled,
                gamma=gamma,
                seed=arena.seed % 2**32,
                device=device,
                **_SETTINGS[name],
            ).learn(training)

    def act(self, episode: Episode) -> Array:
        seen = self.scaled.normalize_obs(self.game.observe(episode))
        with one_thread():
            actions, _ = self.network.predict(seen, deterministic=True)
        return self.game.controls(episode, actions.astype(float))
