"""Recording a policy, with or without noise, as a Minari dataset."""

from collections.abc import Callable
from pathlib import Path

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.core.task import Task
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.formats import minari_writer
from tf_offrl.envs import d4rl_policy, ogbench_mazes, recording
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.envs.stepping import Act

_NOISES = {
    "eps1": (recording.with_random_actions, 0.1),
    "eps3": (recording.with_random_actions, 0.3),
    "gaussian1": (recording.with_gaussian_noise, 0.1),
    "gaussian3": (recording.with_gaussian_noise, 0.3),
}
MIXES = ("pure", *_NOISES)


def policy_of_run(
    root_dir: str, checkpoint: str, label: str | None, env_name: str | None, *, trusted: bool
) -> tuple[EnvRecipe, Callable[[int], Act], Task]:
    """Unless told otherwise it samples, as the policy did while it explored."""
    from tf_offrl.core.agent import RECORDING_POLICIES  # A D4RL policy needs no TensorFlow.
    from tf_offrl.core.user_policy import UserPolicy
    from tf_offrl.evaluation.numpy_policy import CompiledPolicy
    from tf_offrl.runs.run import Run

    run = Run(root_dir, trust_env_code=trusted)
    recipe = run.environment(env_name, trusted=trusted)
    agent, _ = run.load_agent(checkpoint)
    sampling = next((name for name in RECORDING_POLICIES if name in agent.policies()), None)
    return recipe, CompiledPolicy(UserPolicy(agent, run.task, label or sampling)).start, run.task


def policy_of_d4rl_file(path: Path, env_name: str | None) -> tuple[EnvRecipe, Callable[[int], Act]]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if not env_name:
        raise InputError("A D4RL policy needs --env_name, such as tf_offrl/D4RLHopper-v0.")
    recipe = EnvRecipe.named(env_name)
    with recipe.make() as env:
        observations = ObservationLayout.from_space(env.observation_space)
        actions = ActionLayout.from_space(env.action_space)
    return recipe, d4rl_policy.read_policy(path, observations, actions)


def mix_shares(
    mix: str, base: Callable[[int], Act], layout: ActionLayout, n_steps: int
) -> list[recording.Share]:
    if mix == "pure":
        return [recording.Share("the policy", n_steps, base)]
    add_noise, amount = _NOISES[mix]
    n_uniform, n_base = n_steps // 5, 2 * n_steps // 5
    return [
        recording.Share("uniform actions", n_uniform, recording.uniform(layout)),
        recording.Share("the policy", n_base, base),
        recording.Share(
            "the policy with noise", n_steps - n_uniform - n_base, add_noise(base, layout, amount)
        ),
    ]


def collect(
    recipe: EnvRecipe,
    base: Callable[[int], Act],
    dataset_id: str,
    *,
    mix: str,
    n_steps: int,
    seed: int,
    overwrite: bool,
    task: Task | None = None,
) -> tuple[Dataset, Path]:
    with recipe.make() as env:
        shares = mix_shares(mix, base, ActionLayout.from_space(env.action_space), n_steps)
    dataset, returns = recording.record(recipe, shares, seed, task=task)
    for share, whole in zip(shares, returns, strict=True):
        if len(whole):
            console.say(
                f"{share.label}: {share.n_steps:,} steps, return "
                f"{console.plus_minus(whole.mean(), whole.std())} over {len(whole):,} episodes"
            )
    description = f"{n_steps:,} steps of {recipe.id}, recorded with the {mix} mix and seed {seed}."
    return dataset, minari_writer.write(dataset, dataset_id, description, overwrite=overwrite)


def collect_ogbench(
    name: str, dataset_id: str, *, n_steps: int, seed: int, overwrite: bool
) -> tuple[Dataset, Path]:
    dataset = ogbench_mazes.regenerate(name, n_steps, seed)
    description = f"{n_steps:,} steps made as OGBench's {name} was, with seed {seed}."
    return dataset, minari_writer.write(dataset, dataset_id, description, overwrite=overwrite)
