"""Atari games with DQN's preprocessing. Agents stack the frames themselves."""

import ale_py
import cv2  # noqa: F401  # The preprocessing needs it, and a missing extra should show here.
import gymnasium


def make_game(game: str, render_mode: str | None = None) -> gymnasium.Env:
    """84 by 84 grey frames, four emulator frames a step, up to 30 no-ops, no sticky actions."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gymnasium.make(
        f"ALE/{game}-v5", frameskip=1, repeat_action_probability=0.0, render_mode=render_mode
    )
    return _Game(gymnasium.wrappers.AtariPreprocessing(env.unwrapped))


class _Game(gymnasium.Env):
    """Hides the wrappers, which gymnasium would otherwise list in the spec and apply twice."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.reset, self.step = env.reset, env.step  # type: ignore[method-assign]
        self.render, self.close = env.render, env.close  # type: ignore[method-assign]
