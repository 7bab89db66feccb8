"""The environments that this package adds to gymnasium, and their reference scores."""

import re

import gymnasium

ATARI_ENTRY_POINT = "tf_offrl.envs.atari:make_game"
OGBENCH_MAZES = ("medium", "large", "giant", "teleport")

# D4RL's returns of a random and of an expert policy.
_D4RL_REFERENCES = {
    "Hopper": (-20.272305, 3234.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Walker2d": (1.629008, 4592.3),
}


def d4rl_id(robot: str) -> str | None:
    return f"tf_offrl/D4RL{robot}-v0" if robot in _D4RL_REFERENCES else None


def ogbench_id(maze: str) -> str:
    return f"tf_offrl/OGBenchPointMaze{maze.title()}-v0"


def reference_scores(env_id: str) -> tuple[float, float] | None:
    by_id = {d4rl_id(robot): scores for robot, scores in _D4RL_REFERENCES.items()}
    return by_id.get(env_id)


def register_own_environments() -> None:
    for robot in _D4RL_REFERENCES:
        entry_point = f"tf_offrl.envs.d4rl_physics:D4RL{robot}"
        gymnasium.register(str(d4rl_id(robot)), entry_point, max_episode_steps=1000)
    for maze in OGBENCH_MAZES:
        entry_point, options = "tf_offrl.envs.ogbench_mazes:PointMaze", {"maze": maze}
        gymnasium.register(ogbench_id(maze), entry_point, max_episode_steps=1000, kwargs=options)
    gymnasium.register("tf_offrl/Slalom-v0", "tf_offrl.envs.toys:Slalom", max_episode_steps=20)
    gymnasium.register("tf_offrl/Recall-v0", "tf_offrl.envs.toys:Recall")


def register_atari_game(env_id: str) -> None:
    """Registers `tf_offrl/Atari<Game>-v0` when it is first asked for: there are a hundred games."""
    if (
        match := re.fullmatch(r"tf_offrl/Atari(\w+)-v0", env_id)
    ) and env_id not in gymnasium.registry:
        gymnasium.register(
            env_id, ATARI_ENTRY_POINT, max_episode_steps=27_000, kwargs={"game": match[1]}
        )
