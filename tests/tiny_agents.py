"""Every agent at a tiny size, with its optional paths switched on."""

import dataclasses

import tf_offrl as rl
from tests.support import toy_dataset

# For known answers, which are worked out in the data's own units.
RAW = {"normalize_observations": False, "reward_tune": "none"}


def tiny(settings_class, **chosen):
    names = [field.name for field in dataclasses.fields(settings_class)]
    small = {name: (8,) for name in names if name.endswith("_layers")}
    return settings_class(**{**small, "train_steps": 6, "batch_size": 8, **chosen})


_QUANTILES = {"n_quantiles": 4, "update_freq": 2, "n_step": 2}
_PLANS = {"horizon": 4, "n_diffusion_steps": 3, "width": 4, "n_groups": 1, "kernel_size": 3}
_PLANS |= {"width_multipliers": (1,), "update_freq": 2, "average_start_steps": 3}

_TOKENS = {"warmup_steps": 2, "context_length": 4, "width": 4, "n_blocks": 2, "n_heads": 2}
_MODELS = {"dynamics_steps": 2, "dynamics_batch_size": 8, "n_models": 3, "n_elites": 2}
_MODELS |= {"rollout_length": 2, "n_value_samples": 2, "alpha_entropy": 0.5}
_MANY_EPISODES = {"lengths": (4,) * 12}
_SAC = "actor critics log_alpha target_critics"

_MASKED = {"discrete": True, "masks": True}

# The settings, the kind of data, and the networks that each phase moves.
CASES = {
    "bc": (tiny(rl.BC), {}, ["actor alpha_entropy"]),
    "bc_discrete": (tiny(rl.BC, frame_stack=2), {"discrete": True}, ["actor"]),
    "brac_dual": (
        tiny(
            rl.BRACDual,
            warm_start_steps=2,
            c_iter=2,
            value_penalty=True,
            train_alpha=True,
            critic_weight_decay=0.1,
        ),
        {},
        ["actor alpha critics discriminator target_critics"] * 2,
    ),
    "brac_primal": (
        tiny(
            rl.BRACPrimal, behavior_steps=2, warm_start_steps=2, n_critics=1, divergence_name="mmd"
        ),
        {},
        ["behavior", *["actor critics target_critics"] * 2],
    ),
    "bear": (
        tiny(
            rl.BEAR,
            warmup_steps=2,
            temp_learning_rate=1e-3,
            initial_temperature=0.5,
            n_action_samples=3,
        ),
        {},
        [
            "actor critics log_alpha target_critics vae",
            "actor critics log_alpha log_temperature target_critics vae",
        ],
    ),
    "bcq": (tiny(rl.BCQ), {}, ["actor critics target_actor target_critics vae"]),
    "sac": (tiny(rl.SAC, update_freq=2), {}, ["actor critics log_alpha target_critics"]),
    "td3_bc": (tiny(rl.TD3BC), {}, ["actor critics target_actor target_critics"]),
    "rebrac": (tiny(rl.ReBRAC), {}, ["actor critics target_actor target_critics"]),
    "iql": (tiny(rl.IQL, actor_dropout=0.1), {}, ["actor critics target_critics value"]),
    "cql": (tiny(rl.CQL, n_action_samples=2), {}, ["actor critics log_temperature target_critics"]),
    "awac": (
        tiny(
            rl.AWAC, frame_stack=2, stack_actions=True, random_shift=1, n_step=2, clip_targets=True
        ),
        {"camera": True},
        ["actor critics target_critics"],
    ),
    "discrete_bcq": (tiny(rl.DiscreteBCQ), _MASKED, ["behavior critics target_critics"]),
    "discrete_iql": (
        tiny(rl.DiscreteIQL, critic_layer_norm=True),
        _MASKED,
        ["actor critics target_critics value"],
    ),
    "spibb": (
        tiny(rl.SPIBB, behavior_steps=2, min_count=1, n_cells=4, frame_stack=2, stack_actions=True),
        _MASKED,
        ["behavior counts", "critics target_critics"],
    ),
    "qgpo": (
        tiny(
            rl.QGPO,
            behavior_steps=2,
            q_steps=2,
            behavior_batch_size=8,
            behavior_layers=(4, 4, 4),
            context_size=4,
            n_support=3,
            solver_evaluations=3,
            guidance_scales=(0,),
        ),
        {},
        ["behavior", "critics guidance target_critics", "guidance"],
    ),
    "diffuser": (
        tiny(
            rl.Diffuser,
            **_PLANS | {"width": 8},
            value_steps=3,
            plan_batch_size=2,
            t_stopgrad=1,
            replan_interval=2,
            termination_penalty=-1,
        ),
        {},
        ["average_denoiser average_value denoiser value", "average_denoiser denoiser"],
    ),
    "diffuser_goal": (
        tiny(
            rl.Diffuser,
            **_PLANS,
            mode="goal",
            normalizer="limits",
            clip_denoised=True,
            predict_epsilon=True,
            return_conditioning=True,
        ),
        {"goals": True},
        ["average_denoiser denoiser"],
    ),
    "fql": (tiny(rl.FQL, n_flow_steps=2), {}, ["actor critics flow target_critics"]),
    "flow_best_of_n": (
        tiny(rl.FlowBestOfN, n_flow_steps=2, chunk_size=3, n_action_samples=3),
        {},
        ["critics flow target_critics"],
    ),
    "gcbc": (tiny(rl.GCBC, goal_columns=(2, 0)), _MASKED, ["actor"]),
    "gciql": (
        tiny(rl.GCIQL, n_step=2, normalize_observations=True, random_goal_share=0.5),
        {},
        ["actor critics target_critics value"],
    ),
    "hiql": (
        tiny(rl.HIQL, n_subgoal_steps=3, goal_columns=(2, 3)),
        {"goals": True},
        ["coder critics high_actor low_actor target_critics"],
    ),
    "decision_transformer": (tiny(rl.DecisionTransformer, **_TOKENS), {}, ["actor"]),
    "decision_transformer_discrete": (
        tiny(rl.DecisionTransformer, **_TOKENS, positions="distance", use_cache=False, dropout=0),
        _MASKED,
        ["actor"],
    ),
    "mopo": (tiny(rl.MOPO, **_MODELS), _MANY_EPISODES, ["best_dynamics dynamics record", _SAC]),
    "svg": (
        tiny(
            rl.SVG,
            twin_steps=3,
            twin_batch_size=8,
            horizon=3,
            max_gradient_ratio=None,
            frame_stack=2,
            stack_actions=True,
        ),
        {"lengths": (4, 2, 3) * 4},
        ["twin", "actors"],
    ),
    "fqf": (
        tiny(rl.FQF, **_QUANTILES, prioritized_replay=True),
        {"discrete": True},
        ["critic head target_critic"],
    ),
    "iqn": (
        tiny(rl.IQN, **_QUANTILES, prioritized_replay=True),
        {"discrete": True},
        ["critic target_critic"],
    ),
    "qrdqn": (
        tiny(rl.QRDQN, **_QUANTILES, prioritized_replay=True),
        {"discrete": True},
        ["critic target_critic"],
    ),
    "qrdqn_uniform": (
        tiny(rl.QRDQN, **_QUANTILES, double_q=False),
        _MASKED,
        ["critic target_critic"],
    ),
}


def _variant(name, moved, **changes):
    return dataclasses.replace(CASES[name][0], **changes), CASES[name][1], moved


# Further forms of the agents that cost most to compile.
VARIANTS = {
    "mobile": _variant(
        "mopo", ["best_dynamics dynamics record", _SAC], penalty="value", frame_stack=2
    ),
    "fqf_as_di_engine": _variant(
        "fqf",
        ["critic head target_critic target_head"],
        target_fractions="next",
        flip_crossed_slopes=True,
    ),
    "rebrac_max_shift": _variant(
        "rebrac", ["actor clone critics target_actor target_critics"], max_shift=1.5
    ),
    "qgpo_residual": _variant(
        "qgpo",
        ["behavior", "critics q_spread support_variance target_critics", "guidance"],
        guidance_form="residual",
        relative_beta=True,
        action_spread=None,
        max_shift=2.0,
        time_power=2.0,
    ),
    "diffuser_bootstrapped": _variant(
        "diffuser",
        [
            "average_denoiser average_value denoiser state_value usual_slope value",
            "average_denoiser denoiser",
        ],
        value_form="bootstrapped",
        relative_guidance=True,
    ),
    "diffuser_inverse_energy": _variant(
        "diffuser",
        [
            "average_denoiser average_value denoiser inverse value",
            "average_denoiser denoiser inverse",
        ],
        inverse_dynamics=True,
        calc_energy=True,
    ),
}


# The default run has time to put only the headline agents and the clone through the contract.
_BY_DEFAULT = ("bc", "brac_dual", "brac_primal", "bear", "fqf", "qgpo", "diffuser_goal")
SLOW = tuple(name for name in CASES | VARIANTS if name not in _BY_DEFAULT)


def case(name):
    settings, kind, moved = (CASES | VARIANTS)[name]
    return settings, toy_dataset(**kind), moved
