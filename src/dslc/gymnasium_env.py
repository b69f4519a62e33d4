"""The Gymnasium interface to one run of a model at a time. Import it only with Gymnasium there."""

from __future__ import annotations

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

from dslc.dsl.arrays import Array
from dslc.dsl.errors import ModelError
from dslc.solvers.online.game import LARGEST, Game
from dslc.solvers.online.trial import Episode


class ModelEnv(gymnasium.Env[Array, Any]):
    """The rewards, discounted by `gamma` a step, add up to the model's rewards less its costs."""

    def __init__(self, game: Game) -> None:
        self._game, self._arena = game, game.arena(0)
        self._episode: Episode | None = None
        self.observation_names = game.observation_names
        self.observation_space = Box(-LARGEST, LARGEST, (len(self.observation_names),), np.float64)
        self._counts = np.array(game.counts or [1])
        is_finite = self._counts.all()
        self.action_space = (
            MultiDiscrete(self._counts) if is_finite else Box(-1, 1, self._counts.shape)
        )
        self.gamma = math.exp(-float(game.written.discount) * game.world.times[1] * game.rules.hold)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        episode = self._game.episode(self._arena, int(self.np_random.integers(2**60)), 1)
        self._episode = episode
        return self._game.observe(episode)[0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        episode, actions = self._running(), self._actions(action)
        control = self._game.controls(episode, actions)[0]
        turn = self._game.turn(episode, actions)
        is_cut_short = bool(
            self._game.written.is_endless and turn.has_ended[0] and episode.runs.running[0]
        )
        info = {
            "control": control,
            "violation": float(turn.violations[0]),
            "fault": bool(turn.has_faulted[0]),
        }
        is_terminal = bool(turn.has_ended[0]) and not is_cut_short
        return (
            self._game.observe(episode)[0],
            float(turn.rewards[0]),
            is_terminal,
            is_cut_short,
            info,
        )

    def control(self, action: Any) -> Array:
        """The model's controls that an action stands for, in the present state."""
        return np.array(self._game.controls(self._running(), self._actions(action))[0])

    def _running(self) -> Episode:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("call `reset` first")
        return self._episode

    def _actions(self, action: Any) -> Array:
        try:
            given = np.asarray(action, dtype=float)
        except (TypeError, ValueError):
            given = np.array(np.nan)
        if given.size != self._counts.size or not np.isfinite(given).all():
            raise ModelError(f"an action is {self._counts.size} finite numbers")
        given = given.reshape(1, -1)
        if self._counts.all():  # the middle of that choice's share of [-1, 1]
            if (given % 1).any() or ((given < 0) | (given >= self._counts)).any():
                hint = "it gives the position of each choice, not the control's value"
                raise ModelError(f"{action} is not in {self.action_space}", hint=hint)
            given = (2 * given + 1) / self._counts - 1
        return given[:, : len(self._game.counts)]
