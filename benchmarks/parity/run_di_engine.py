"""DI-engine's QGPO, Diffuser and FQF: their losses, their gradients, and guided actions."""

import math
from typing import Any

import ding
import numpy as np
import torch
from ding.model import FQF
from ding.model.template.diffusion import PlanDiffuser
from ding.model.template.qgpo import QGPO
from ding.policy import FQFPolicy
from easydict import EasyDict
from torch import tensor

from benchmarks.parity import fixed
from benchmarks.parity.fixed import N_ACTIONS, N_OBSERVATIONS
from benchmarks.parity.torch_links import Link, dense, drawing, gradients, linear_layers, load, mlp


def measured(name: str, loss: torch.Tensor, links: list[Link]) -> dict[str, Any]:
    loss.backward()
    return {name: loss.item()} | gradients(name, links)


def qgpo() -> dict[str, Any]:
    critic = {"alpha": 3, "q_alpha": 1}
    model = QGPO(
        EasyDict(device="cpu", obs_dim=N_OBSERVATIONS, action_dim=N_ACTIONS, qgpo_critic=critic)
    )
    state_first = np.roll(np.arange(N_ACTIONS + N_OBSERVATIONS), N_OBSERVATIONS)
    critics, targets = (
        mlp(f"{name}/members/0", pair.q1, rows=state_first)
        + mlp(f"{name}/members/1", pair.q2, rows=state_first)
        for name, pair in (("critics", model.q.q0), ("target_critics", model.q.q0_target))
    )
    behavior = _score_network(model.score_model)
    guidance = _time("guidance", model.q.qt.embed) + mlp("guidance/mlp", model.q.qt.qt)
    load(behavior, critics, targets, guidance)
    seen, action = tensor(fixed.OBSERVATION), tensor(fixed.ACTION)
    with drawing(fixed.TIME, fixed.ACTION_NOISE):
        results = measured("behavior", model.score_model_loss_fn(action, seen), behavior)
    outcome = fixed.REWARD[:, None], fixed.NEXT_OBSERVATION, fixed.TERMINAL[:, None]
    loss = model.q_loss_fn(action, seen, *map(tensor, outcome), tensor(fixed.NEXT_SUPPORT))
    results |= measured("critic", loss, critics)
    with drawing(fixed.TIME, fixed.SAMPLE_NOISE):
        results |= measured("guidance", model.qt_loss_fn(seen, tensor(fixed.SUPPORT)), guidance)
    for scale in (0, 3):
        with drawing(fixed.ACTION_NOISE):
            actions = model.select_actions(fixed.OBSERVATION, 15, scale)
        results[f"actions_at_scale_{scale}"] = np.array(actions).tolist()
    return results


def _time(name: str, embedding: Any) -> list[Link]:
    fourier, layer = embedding
    frequencies = fixed.weights(f"{name}/time/frequencies", tuple(fourier.W.shape))
    fourier.W.data.copy_(tensor(2 * math.pi * frequencies))
    return dense(f"{name}/time/dense", layer)


def _score_network(network: Any) -> list[Link]:
    links = _time("behavior", network.embed) + mlp("behavior/context", network.sort_t)
    links += dense("behavior/observation", network.pre_sort_condition[0])
    names = "down_block1 down_block2 down_block3 middle1 up_block3 up_block2".split()
    for index, name in enumerate(names):
        layers = linear_layers(getattr(network, name))
        for part, layer in zip(("context", "first", "second", "skip"), layers, strict=False):
            links += dense(f"behavior/blocks/{index}/{part}", layer)
    return links + dense("behavior/last", network.last)


def diffuser() -> dict[str, Any]:
    network = {"transition_dim": fixed.PLAN[1], "dim": 32, "dim_mults": [1, 2]}
    shared = {"horizon": fixed.HORIZON, "obs_dim": N_OBSERVATIONS, "action_dim": N_ACTIONS}
    shared |= {"n_timesteps": fixed.N_DIFFUSION_STEPS, "predict_epsilon": False}
    model = PlanDiffuser(
        "GaussianDiffusion",
        {"model": "DiffusionUNet1d", "model_cfg": network, "action_weight": 10, **shared},
        "ValueDiffusion",
        {"model": "TemporalValue", "model_cfg": {"horizon": fixed.HORIZON, **network}, **shared},
        n_guide_steps=2,
        scale=0.5,
        t_stopgrad=2,
        scale_grad_by_std=True,
    )
    denoiser, value = _denoiser(model.diffuser.model), _plan_value(model.value.model)
    load(denoiser, value)
    plans, steps = tensor(fixed.PLANS), tensor(fixed.DIFFUSION_STEP)
    given = {0: plans[:, 0, N_ACTIONS:]}
    with drawing(fixed.PLAN_NOISE):
        results = measured("diffusion", model.diffuser_loss(plans, given, steps)[0], denoiser)
    with drawing(fixed.PLAN_NOISE):
        loss, _ = model.value_loss(plans, given, tensor(fixed.REWARD[:, None]), steps)
    results |= measured("value", loss, value)
    with drawing(*fixed.PLANNING_NOISE):
        actions = model.get_eval({0: tensor(fixed.OBSERVATION[:2])}, fixed.N_PLANS)
    return results | {"actions": actions.tolist()}


def _denoiser(network: Any) -> list[Link]:
    links = mlp("denoiser/step_embedding", network.time_mlp)
    for way, stages in (("down", network.downs), ("up", network.ups)):
        for index, (first, second, _, resize) in enumerate(stages):
            links += _stage(f"denoiser/{way}/{index}", [first, second], resize)
    links += _stage("denoiser/middle/0", [network.mid_block1])
    links += _stage("denoiser/middle/1", [network.mid_block2])
    final, last = network.final_conv
    return links + _conv_block("denoiser/final", final) + _conv("denoiser/last", last)


def _plan_value(network: Any) -> list[Link]:
    links = mlp("value/step_embedding", network.time_mlp)
    middle = [(network.mid_block1, network.mid_down1), (network.mid_block2, network.mid_down2)]
    for index, (*blocks, resize) in enumerate([*network.blocks, *middle]):
        links += _stage(f"value/stages/{index}", blocks, resize)
    # It flattens channel by channel, and we step by step. The step's embedding follows.
    inputs = np.arange(network.final_block[0].in_features)
    features, embedding = inputs[:-32].reshape(network.mid_down2.out_channels, -1), inputs[-32:]
    return links + mlp("value/head", network.final_block, rows=np.append(features.T, embedding))


def _stage(name: str, blocks: list[Any], resize: Any = None) -> list[Link]:
    links = _conv(f"{name}/resize", resize)
    for index, block in enumerate(blocks):
        ours = f"{name}/blocks/{index}"
        links += _conv_block(f"{ours}/first", block.blocks[0])
        links += _conv_block(f"{ours}/second", block.blocks[1])
        links += dense(f"{ours}/embedding", block.time_mlp[1])
        links += _conv(f"{ours}/skip", block.residual_conv)
    return links


def _conv_block(name: str, block: Any) -> list[Link]:
    return [
        *_conv(f"{name}/conv", block.conv1),
        Link(f"{name}/norm/scale", [block.norm.weight]),
        Link(f"{name}/norm/offset", [block.norm.bias]),
    ]


def _conv(name: str, layer: Any) -> list[Link]:
    """An identity has nothing to link."""
    if not hasattr(layer, "weight"):
        return []

    def kernel(weight: np.ndarray) -> np.ndarray:
        if layer.transposed:
            return weight.swapaxes(1, 2).reshape(layer.in_channels, -1)
        return weight.T.reshape(-1, layer.out_channels)

    return [Link(f"{name}/kernel", [layer.weight], kernel), Link(f"{name}/bias", [layer.bias])]


def fqf() -> dict[str, Any]:
    config = FQFPolicy.default_config()
    config.update(cuda=False, nstep=1, discount_factor=fixed.DISCOUNT)
    config.learn.update(learning_rate_fraction=0.0, learning_rate_quantile=0.0, ent_coef=0.01)
    model = FQF(
        N_OBSERVATIONS,
        N_ACTIONS,
        [8, 8],
        num_quantiles=fixed.N_QUANTILES,
        quantile_embedding_size=8,
    )
    policy = FQFPolicy(config, model, enable_field=["learn"]).learn_mode
    critic, proposal = _quantile_network("", model)
    load(critic, proposal, *_quantile_network("target_", policy.get_attribute("target_model")))
    rows = [
        {
            "obs": tensor(fixed.OBSERVATION[row]),
            "next_obs": tensor(fixed.NEXT_OBSERVATION[row]),
            "action": tensor(fixed.CHOICE[row : row + 1]),
            "reward": tensor(fixed.REWARD[row : row + 1]),
            "done": bool(fixed.TERMINAL[row]),
        }
        for row in range(fixed.N_ROWS)
    ]
    metrics = policy.forward(rows)
    results = {"quantile": metrics["quantile_loss"], "fraction": metrics["fraction_loss"]}
    return results | gradients("quantile", critic) | gradients("fraction", proposal)


def _quantile_network(prefix: str, model: Any) -> tuple[list[Link], list[Link]]:
    links = mlp(f"{prefix}critic/head", model.head.Q)
    links += dense(f"{prefix}critic/embedding", model.head.fqf_fc[0])
    for depth, layer in enumerate(linear_layers(model.encoder)):
        links += dense(f"{prefix}critic/encoder/hidden/{depth}", layer)
    return links, dense(f"{prefix}head/proposal", model.head.quantiles_proposal[0])


if __name__ == "__main__":
    for run in (qgpo, diffuser, fqf):
        fixed.store(run.__name__, {"peer": f"DI-engine {ding.__version__}"} | run())
