"""Saying what a longer length does to a resumed run's learning rates."""

from tf_offrl.base import console
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.agent import Agent
from tf_offrl.core.building import make_agent
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.core.updates.variables import assign_all, named_variables, parts_of


def announce(earlier: Experiment, total: int, agent: Agent, task: Task) -> None:
    """`agent` is built for `total` updates, and holds the checkpoint of the `earlier` run."""
    console.say(f"Lengthening the run from {earlier.agent.train_steps:,} updates to {total:,}.")
    optimizers = _optimizers(agent)
    for name, optimizer in optimizers.items():
        follows_schedule = isinstance(optimizer.keras_optimizer.get_config()["learning_rate"], dict)
        if follows_schedule and not optimizer.decays:
            rate = float(optimizer.learning_rate())
            console.warn(f"{name} keeps its schedule, which is not stretched. It is at {rate:.3g}.")
    if not any(optimizer.decays for optimizer in optimizers.values()):
        return
    shorter = make_agent(earlier.agent, task, earlier.seed)
    values = {name: variable.numpy() for name, variable in named_variables(agent).items()}
    assign_all(named_variables(shorter), values)
    for name, optimizer in _optimizers(shorter).items():
        old, new = float(optimizer.learning_rate()), float(optimizers[name].learning_rate())
        if new != old:
            console.warn(
                f"The cosine schedule of {name} now spans the longer run, so its learning rate "
                f"rises from {old:.3g} to {new:.3g}. The result will differ from that of a run "
                "begun at this length."
            )


def _optimizers(agent: Agent) -> dict[str, Optimizer]:
    return {name: part for name, part in parts_of(agent) if isinstance(part, Optimizer)}
