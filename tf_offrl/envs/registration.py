"""The environments that this package adds to gymnasium, and their reference scores."""

import gymnasium

# D4RL's returns of a random and of an expert policy.
_D4RL_REFERENCES = {
    "Hopper": (-20.272305, 3234.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Walker2d": (1.629008, 4592.3),
}


def d4rl_id(robot: str) -> str | None:
    return f"tf_offrl/D4RL{robot}-v0" if robot in _D4RL_REFERENCES else None


def reference_scores(env_id: str) -> tuple[float, float] | None:
    by_id = {d4rl_id(robot): scores for robot, scores in _D4RL_REFERENCES.items()}
    return by_id.get(env_id)


def register_own_environments() -> None:
    for robot in _D4RL_REFERENCES:
        entry_point = f"tf_offrl.envs.d4rl_physics:D4RL{robot}"
        gymnasium.register(str(d4rl_id(robot)), entry_point, max_episode_steps=1000)
