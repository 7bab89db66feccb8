"""Rolling out a run's saved checkpoints."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_offrl.base import console, pictures
from tf_offrl.base.errors import InputError
from tf_offrl.core.user_policy import UserPolicy, evaluated_labels
from tf_offrl.evaluation.rollouts import Evaluator
from tf_offrl.evaluation.video import save_video
from tf_offrl.runs.directory import Row
from tf_offrl.runs.run import Run
from tf_offrl.workflows.explanations import explain_policy, explain_sweep

_DEFAULT_EPISODES = 20


def evaluate_run(
    run: Run,
    *,
    checkpoint: str = "latest",
    policies: Sequence[str] = (),
    env_name: str | None = None,
    n_episodes: int | None = None,
    seed: int | None = None,
    video: bool = False,
) -> Iterator[Row]:
    """Yields rows like eval.jsonl's. With the run's own episodes and seed, they are the same."""
    chosen = run.choose_steps(checkpoint)
    recipe = run.environment(env_name)
    agent, experiment = run.build_agent(), run.experiment
    labels = [UserPolicy(agent, run.task, label).label for label in policies] or evaluated_labels(
        agent
    )
    seed = experiment.seed if seed is None else seed
    evaluator = Evaluator(
        agent,
        run.task,
        recipe.make,
        n_episodes=n_episodes or experiment.n_eval_episodes or _DEFAULT_EPISODES,
        seed=seed,
        references=run.reference_scores(recipe),
    )
    rows: list[Row] = []
    with evaluator:
        for choice in chosen:
            try:
                step = run.restore(agent, choice)
            except InputError as error:
                if choice == chosen[-1] and not rows:
                    raise
                console.warn(f"{error}. Skipping it.")
                continue
            rows = [evaluator.evaluate(label, step) for label in labels]
            yield from rows
    step = run.restore(agent, rows[0]["step"])
    user_policies = [UserPolicy(agent, run.task, label) for label in labels]
    with console.forgiving("No picture was saved"):
        path = output_path(run, step, "sweep", ".png")
        if explain_sweep(path, rows, user_policies):
            console.say(f"Saved {path}")
        path = output_path(run, step, labels[0], ".png")
        if explain_policy(path, user_policies[0], recipe, seed):
            console.say(f"Saved {path}")
    if video:
        path = output_path(run, step, labels[0], ".gif")
        save_video(agent, run.task, recipe, labels[0], seed, path)
        console.say(f"Saved {path}")


def output_path(run: Run, step: int, subject: str, suffix: str) -> Path:
    name = re.sub(r"[^\w.]+", "_", subject).strip("_")
    return pictures.free_path(run.root_dir / "evaluation" / f"{name}_{step}{suffix}")
