"""What other agents gain on the plants: quick presets that are not on the ladder, and d3rlpy's.

Usage: python -m benchmarks.testbed.rivals FOLDER AGENT PLANT [PLANT ...] [--seed 21]

AGENT is a gin file, or `d3rlpy` for its TD3+BC at its default settings, with its usual scalers.
That needs d3rlpy, and no TensorFlow. FOLDER keeps the logs, as for `gains`.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.testbed import outside, plants

_D3RLPY_UPDATES = 10_000


def ours(gin_file: str, kind: type[plants.Plant], log: Path, seed: int) -> plants.Controller:
    import tf_offrl
    from benchmarks.testbed import gains
    from tf_offrl.config import gin_reader
    from tf_offrl.data import hidden_state

    experiment = gin_reader.parse([gin_file], plants.bindings(kind))
    data = tf_offrl.load_dataset(log, columns=experiment.columns)
    frames = hidden_state.frames_needed(data)
    agent = dataclasses.replace(experiment.agent, frame_stack=frames, stack_actions=frames > 1)
    with tempfile.TemporaryDirectory() as folder:
        return gains.acting(tf_offrl.train(agent, data, folder, seed=seed, holdout=0.3).policy())


def theirs(kind: type[plants.Plant], log: Path, seed: int) -> plants.Controller:
    import d3rlpy

    table = np.genfromtxt(log, delimiter=",", names=True)
    seen, taken = (
        np.column_stack([table[n] for n in names]) for names in (kind.observation, kind.action)
    )
    episodes = table["episode"] if kind.n_episodes > 1 else np.zeros(len(table))
    ends = np.diff(episodes, append=-1) != 0
    data = d3rlpy.dataset.MDPDataset(
        seen.astype("f4"),
        taken.astype("f4"),
        table["reward"],
        0 * ends,
        ends,
        action_space=d3rlpy.ActionSpace.CONTINUOUS,
    )
    d3rlpy.seed(seed)
    agent = d3rlpy.algos.TD3PlusBCConfig(
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(),
    ).create()
    silent = d3rlpy.logging.NoopAdapterFactory()
    agent.fit(data, _D3RLPY_UPDATES, _D3RLPY_UPDATES, logger_adapter=silent, show_progress=False)

    def act(readings: plants.Columns) -> plants.Columns:
        rows = np.column_stack([readings[name] for name in kind.observation]).astype("f4")
        return dict(zip(kind.action, agent.predict(rows).T, strict=True))

    return act


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("agent")
    parser.add_argument("plants", nargs="+")
    parser.add_argument("--seed", type=int, default=21)
    options = parser.parse_args()
    for name in options.plants:
        kind = (outside.OUTSIDE | plants.OWN)[name]
        given = kind, plants.log_in(options.folder, kind, options.seed), options.seed
        act = theirs(*given) if options.agent == "d3rlpy" else ours(options.agent, *given)
        earned, control = (
            plants.play_to_score(kind, each).values("reward", kind.n_episodes == 1).mean()
            for each in (act, None)
        )
        print(f"{options.agent} on {name} gains {earned - control:.3g}", flush=True)


if __name__ == "__main__":
    main()
