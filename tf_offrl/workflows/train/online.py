"""Training by interaction, from scratch or from an offline run."""

import dataclasses
import os
from typing import Any

from tf_offrl.base.errors import InputError
from tf_offrl.config.experiment import Experiment, Online
from tf_offrl.core.agent import EXPLORING_POLICY, Agent, Phase
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest
from tf_offrl.core.building import make_agent
from tf_offrl.core.task import Task
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.statistics import describe_task
from tf_offrl.envs import recording
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.evaluation.numpy_policy import CompiledPolicy
from tf_offrl.runs import resume
from tf_offrl.runs.run import Run
from tf_offrl.runs.sources import find_environment
from tf_offrl.sampling.replay import ReplayBuffer
from tf_offrl.training.online_learner import OnlineLearner
from tf_offrl.workflows.train import run_setup
from tf_offrl.workflows.train.agent_setup import begin, choose_devices
from tf_offrl.workflows.train.parent import copy_weights, open_parent


def train_online(
    agent: AgentSettings,
    env_name: str | None = None,
    root_dir: str | os.PathLike[str] | None = None,
    online: Online | None = None,
    *,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Trains `agent` in an environment. `settings` are the other fields of gin's Experiment."""
    online = online or Online()
    if settings.get("init_from"):
        parent = Run(settings["init_from"], trust_env_code=bool(settings.get("trust_env_code")))
        settings = parent.experiment.inheritable().values() | settings
    settings |= {"agent": agent, "env_name": env_name, "root_dir": root_dir, "online": online}
    return run_online(Experiment(**settings), overwrite=overwrite)


def run_online(experiment: Experiment, *, overwrite: bool = False) -> Run:
    online = experiment.online
    assert online is not None
    if experiment.strategy not in ("auto", "single"):
        raise InputError("Online training runs on one device. Set Experiment.strategy='single'.")
    if online.eval_target is not None and not experiment.n_eval_episodes:
        raise InputError("Online.eval_target needs evaluations, but n_eval_episodes is 0.")
    if experiment.limits.outcomes():
        raise InputError(
            "Online training explores, so it cannot keep Limits. To train without them, set "
            "Limits.never=[] and Limits.mean={}, or pass limits=tf_offrl.Limits()."
        )
    experiment.require_agent()
    choose_devices(experiment)
    subject = f"{experiment.env_name or experiment.dataset}-online"
    with resume.claimed(experiment, subject, overwrite=overwrite) as claim:
        experiment = claim.experiment
        parent = open_parent(experiment.init_from, claim) if experiment.init_from else None
        dataset, recipe, task = _fine_tuning(experiment, parent) if parent else _warm_up(experiment)
        task = claim.task_for(dataset, dataclasses.replace(task, online=True, limits=()))
        experiment.agent.check_task(task)
        agent = make_agent(experiment.agent, task, experiment.seed)
        phases = _online_phases(agent, experiment.agent, last_only=parent is not None)
        if parent and not claim.resumes:
            copy_weights(agent, parent)
        elif not claim.resumes:
            begin(agent, experiment.agent, task)
        # Offline data stays whole, while a warm-up counts towards the buffer's size.
        room = max(online.buffer_size - (0 if parent else dataset.n_transitions), 1)
        prioritized = any(getattr(phase.request, "priorities", None) for phase in phases)
        with recipe.make() as env:
            learner = OnlineLearner(
                agent,
                ReplayBuffer(task, room, dataset, prioritized=prioritized),
                env,
                CompiledPolicy(
                    UserPolicy(agent, task, EXPLORING_POLICY), jit_compile=experiment.jit_compile
                ),
                phases=phases,
                updates_per_step=online.updates_per_step,
                first_env_step=0 if parent else online.warmup,
                seed=experiment.seed,
                jit_compile=experiment.jit_compile,
            )
            run = run_setup.drive(claim, learner, task, dataset if parent else None, recipe)
    return run


def _warm_up(experiment: Experiment) -> tuple[Dataset, EnvRecipe, Task]:
    """Random steps, which also give the statistics for any normalisation."""
    assert experiment.online is not None
    recipe = find_environment(experiment)
    if recipe is None:
        raise InputError("Online training needs an environment. Pass --env_name.")
    random = recording.uniform(recipe.layouts()[1])
    share = recording.Share("warm-up", experiment.online.warmup, random)
    dataset, _ = recording.record(recipe, [share], experiment.seed, n_envs=1)
    return dataset, recipe, describe_task(dataset, experiment.agent)


def _fine_tuning(experiment: Experiment, parent: Run) -> tuple[Dataset, EnvRecipe, Task]:
    if parent.task.masked:
        raise InputError(f"{parent.root_dir} acts under action masks, which online training lacks.")
    dataset = parent.load_dataset(experiment.dataset)
    recipe = parent.environment(experiment.env_name)
    return dataset, recipe, parent.task


def _online_phases(agent: Agent, settings: AgentSettings, *, last_only: bool) -> list[Phase]:
    phases = agent.phases()
    if last_only:
        phases = [dataclasses.replace(phases[-1], length=settings.train_steps)]
    replayable = all(
        isinstance(p.request, TransitionRequest) and not p.request.derived for p in phases
    )
    if EXPLORING_POLICY not in agent.policies() or not replayable:
        raise InputError(
            f"{type(settings).__name__} cannot learn online: it has no {EXPLORING_POLICY} policy."
        )
    return phases
