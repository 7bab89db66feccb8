"""An episode as an animated GIF, which needs no video encoder."""

import os
import sys
from pathlib import Path

from PIL import Image

from tf_offrl.base.errors import InputError
from tf_offrl.base.files import SIGNATURE, replacing
from tf_offrl.core.agent import Agent
from tf_offrl.core.task import Task
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.evaluation.rollouts import Evaluator

_LARGEST_SIDE = 320
_MOST_FRAMES = 2000


def save_video(
    agent: Agent, task: Task, recipe: EnvRecipe, label: str, seed: int, path: Path
) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = recipe.make("rgb_array")
    frames: list[Image.Image] = []

    def capture(stepped: list[int]) -> None:
        if len(frames) >= _MOST_FRAMES:
            return
        try:
            frame = Image.fromarray(env.render())  # type: ignore[arg-type]
        except Exception as error:  # Each renderer has errors of its own.
            raise InputError(
                f"Cannot render {recipe.id}: {error}. Classic tasks need pygame, and MuJoCo tasks "
                "without a display need MUJOCO_GL=egl or osmesa."
            ) from error
        frame.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        frames.append(frame)

    with Evaluator(agent, task, lambda: env, n_episodes=1, seed=seed) as evaluator:
        evaluator.play(label, after_step=capture)
    milliseconds = max(20, round(1000 / env.metadata.get("render_fps", 30)))
    with replacing(path) as scratch:
        frames[0].save(
            scratch,
            save_all=True,
            append_images=frames[1:],
            duration=milliseconds,
            loop=0,
            comment=SIGNATURE,
        )
