"""DI-engine's side of speed.py, through its public classes. Its batches come ready-made."""

import numpy as np
import torch
from ding.model.template.diffusion import PlanDiffuser
from ding.model.template.qgpo import QGPO
from ding.policy import FQFPolicy
from easydict import EasyDict
from worker import Workload, serve

N_OBSERVATIONS, N_ACTIONS, HORIZON, BATCH = 17, 6, 32, 64


def qgpo() -> QGPO:
    critic = {"alpha": 3, "q_alpha": 1}
    return QGPO(
        EasyDict(device="cpu", obs_dim=N_OBSERVATIONS, action_dim=N_ACTIONS, qgpo_critic=critic)
    )


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def qgpo_action() -> Workload:
    model = qgpo()
    return lambda: len(model.select_actions(np.zeros((1, N_OBSERVATIONS), "f4"), 15, 1.0))


def qgpo_behavior() -> Workload:
    model = qgpo()
    optimizer = torch.optim.Adam(model.score_model.parameters(), 1e-4)
    states, actions = torch.randn(4096, N_OBSERVATIONS), torch.rand(4096, N_ACTIONS)

    def work() -> int:
        descend(optimizer, model.score_model_loss_fn(actions, states))
        return 1

    return work


def qgpo_guidance() -> Workload:
    model = qgpo()
    critics, guidance = (torch.optim.Adam(n.parameters(), 3e-4) for n in (model.q.q0, model.q.qt))
    states, following = torch.randn(2, 256, N_OBSERVATIONS)
    support, next_support = torch.rand(2, 256, 16, N_ACTIONS)
    actions, rewards, ends = torch.rand(256, N_ACTIONS), torch.randn(256, 1), torch.zeros(256, 1)

    def work() -> int:
        descend(critics, model.q_loss_fn(actions, states, rewards, following, ends, next_support))
        descend(guidance, model.qt_loss_fn(states, support))
        return 1

    return work


def planner() -> PlanDiffuser:
    network = {"transition_dim": N_OBSERVATIONS + N_ACTIONS, "dim": 32, "dim_mults": [1, 2, 4, 8]}
    shared = {
        "horizon": HORIZON,
        "obs_dim": N_OBSERVATIONS,
        "action_dim": N_ACTIONS,
        "n_timesteps": 20,
    }
    return PlanDiffuser(
        "GaussianDiffusion",
        {"model": "DiffusionUNet1d", "model_cfg": network, "predict_epsilon": False, **shared},
        "ValueDiffusion",
        {"model": "TemporalValue", "model_cfg": {"horizon": HORIZON, **network}, **shared},
        n_guide_steps=2,
        scale=0.1,
        t_stopgrad=2,
        scale_grad_by_std=True,
    )


def diffuser() -> Workload:
    model = planner()
    optimizers = [
        torch.optim.Adam(part.model.parameters(), 2e-4) for part in (model.diffuser, model.value)
    ]
    plans, returns = torch.randn(BATCH, HORIZON, N_OBSERVATIONS + N_ACTIONS), torch.randn(BATCH, 1)

    def work() -> int:
        given, steps = {0: plans[:, 0, N_ACTIONS:]}, torch.randint(0, 20, (BATCH,))
        losses = (
            model.diffuser_loss(plans, given, steps),
            model.value_loss(plans, given, returns, steps),
        )
        for optimizer, (loss, _) in zip(optimizers, losses, strict=True):
            descend(optimizer, loss)
        return 1

    return work


def diffuser_action() -> Workload:
    model = planner()

    @torch.no_grad()
    def work() -> int:
        return len(model.get_eval({0: torch.zeros(1, N_OBSERVATIONS)}, BATCH))

    return work


def fqf() -> Workload:
    config = FQFPolicy.default_config()
    config.update(cuda=False, nstep=1)
    config.model = EasyDict(
        obs_shape=8, action_shape=4, num_quantiles=32, quantile_embedding_size=64
    )
    policy = FQFPolicy(config, enable_field=["learn"]).learn_mode
    rows = [
        {
            "obs": torch.randn(8),
            "next_obs": torch.randn(8),
            "action": torch.randint(0, 4, (1,)),
            "reward": torch.randn(1),
            "done": False,
        }
        for _ in range(BATCH)
    ]

    def work() -> int:
        policy.forward(rows)
        return 1

    return work


if __name__ == "__main__":
    makers = (qgpo_action, qgpo_behavior, qgpo_guidance, diffuser, diffuser_action, fqf)
    serve({maker.__name__: maker for maker in makers})
