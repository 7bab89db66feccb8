"""Kills training at seeded moments, and compares each resumed run with an unbroken one.

Every attempt is a fork of this process, which imports TensorFlow but must never use it.
"""

import collections
import importlib
import json
import multiprocessing
import os
import random
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

import tf_offrl as rl
from tf_offrl.agents import AGENT_MODULES
from tf_offrl.runs import checkpoints
from tf_offrl.training.learner import Learner

FORK = multiprocessing.get_context("fork")
TOTAL, SAVE_FREQ, EVAL_FREQ, EPISODE = 72, 4, 6, 3
# Each stage, and the fewest events that one pass through it holds.
STAGES = {"start": 25, "update": 1, "save": 12, "evaluation": EPISODE}


class Trigger:
    """Asks to be killed at the `count`-th event of `stage`, once the run has reached `step`."""

    def __init__(self, pipe=None, stage=None, step=0, count=0):
        self.pipe, self.stage, self.step, self.left = pipe, stage, step, count
        self.now, self.reached = "start", 0

    def event(self, stage):
        if stage == self.stage and (stage == "start" or self.reached >= self.step):
            self.left -= 1
            if self.left == 0:
                self.pipe.send("now")

    def install(self):
        advance, save = Learner.advance, checkpoints.save

        def advancing(learner, stop):
            if self.stage and self.left <= 0:
                time.sleep(600)  # On a busy machine the kill may be late.
            self.now, self.reached = None, stop
            self.event("update")
            advance(learner, stop)

        def saving(*arguments):
            self.now = "save"
            save(*arguments)
            self.now = None

        def on_audit(name, arguments):
            touches_files = name in ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir")
            if touches_files and self.now and (self.now == "save" or "killed" in str(arguments[0])):
                self.event(self.now)

        Learner.advance, checkpoints.save = advancing, saving
        sys.addaudithook(on_audit)


class Replay(gymnasium.Env):
    """Shows logged observations, and pays the action itself, so that scores follow the weights."""

    def __init__(self, dataset, trigger, goal_size):
        self.dataset, self.trigger = dataset, trigger
        self.observation_space = dataset.observation_layout.to_space()
        self.action_space = dataset.action_layout.to_space()
        self.info = {"action_mask": np.ones(dataset.action_layout.size), "goal": np.ones(goal_size)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), self.info

    def step(self, action):
        self.trigger.event("evaluation")
        return self._observe(), float(np.sum(action)), False, False, self.info

    def _observe(self):
        row = self.np_random.integers(self.dataset.n_transitions, size=1)
        batch = self.dataset.observation_layout.unflatten(self.dataset.observations[row])
        return importlib.import_module("keras").tree.map_structure(lambda rows: rows[0], batch)


def train(name, root_dir, trigger):
    from tests.tiny_agents import case

    settings, dataset, _ = case(name)
    goal_size = len(getattr(settings, "goal_columns", None) or dataset.observations[0])
    gymnasium.register(
        "Replay-v0", lambda: Replay(dataset, trigger, goal_size), max_episode_steps=EPISODE
    )
    trigger.install()
    options = {"save_freq": SAVE_FREQ, "eval_freq": EVAL_FREQ, "summary_freq": 3}
    options |= {"n_eval_episodes": 1, "jit_compile": False, "checkpoints": rl.Checkpoints(keep=2)}
    rl.train(settings, dataset, root_dir, env_name="Replay-v0", total_train_steps=TOTAL, **options)


def finish(name, root_dir):
    process = FORK.Process(target=train, args=(name, root_dir, Trigger()))
    process.start()
    process.join()
    assert process.exitcode == 0, root_dir
    metrics = map(json.loads, Path(root_dir, "metrics.jsonl").read_text().splitlines())
    return (
        Path(root_dir, f"checkpoints/ckpt-{TOTAL}.data-00000-of-00001").read_bytes(),
        Path(root_dir, "eval.jsonl").read_text(),
        [row | {"steps_per_second": 0} for row in metrics],
        sorted(path.name for path in Path(root_dir).rglob(".tf_offrl*")),
    )


def kill(name, root_dir, stage, step, rng):
    ours, theirs = FORK.Pipe()
    trigger = Trigger(theirs, stage, step, rng.randint(1, STAGES[stage]))
    process = FORK.Process(target=train, args=(name, root_dir, trigger))
    process.start()
    theirs.close()
    try:
        assert ours.poll(600) and ours.recv()
        time.sleep(rng.uniform(0, 0.001))  # To land inside writes as well as between them.
    finally:
        process.kill()
        process.join()
    assert process.exitcode == -signal.SIGKILL


def main(n_kills, *names):
    # Each attempt would otherwise spend most of its time importing and drawing.
    for module in ("tf_offrl.workflows.train.offline", "tf_offrl.sampling.windows", "pytest"):
        importlib.import_module(module)
    for module in (*AGENT_MODULES.values(), "tensorboard.plugins.histogram.summary_v2"):
        importlib.import_module(module)
    importlib.import_module("tf_offrl.plots.curves").draw_curves = lambda *arguments: None
    rng, counts = random.Random(0), collections.Counter()
    for index, name in enumerate(names):
        share = len(range(index, int(n_kills), len(names)))
        for step in sorted(rng.sample(range(TOTAL - 4 * EVAL_FREQ), share)):
            stage = rng.choices(list(STAGES), [1, 2, 4, 3])[0]
            kill(name, f"killed/{name}", stage, step, rng)
            counts[stage] += 1
        assert finish(name, f"killed/{name}") == finish(name, f"unbroken/{name}"), name
    os.write(1, json.dumps(counts).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
