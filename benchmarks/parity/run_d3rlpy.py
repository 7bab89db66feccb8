"""d3rlpy's BEAR: one update in its warm-up and one after it, at learning rates of 0."""

from typing import Any

import d3rlpy
import numpy as np

from benchmarks.parity import fixed
from benchmarks.parity.torch_links import drawing, gradients, load, mlp


def build() -> Any:
    rates = ("actor", "critic", "imitator", "temp", "alpha")
    encoder = d3rlpy.models.VectorEncoderFactory([8, 8])
    algorithm = d3rlpy.algos.BEARConfig(
        **{f"{name}_learning_rate": 0.0 for name in rates},
        **{f"{name}_encoder_factory": encoder for name in rates[:3]},
        gamma=fixed.DISCOUNT,
        tau=0.0,
        warmup_steps=1,
        initial_alpha=3.0,
        initial_temperature=0.2,
        n_target_samples=fixed.N_SAMPLES,
        n_mmd_action_samples=fixed.N_SAMPLES,
    ).create()
    algorithm.create_impl((fixed.N_OBSERVATIONS,), fixed.N_ACTIONS)
    # Its decoder applies tanh when asked not to, and the reverse. This puts the switch right.
    algorithm.impl.modules.vae_decoder.register_forward_pre_hook(
        lambda module, inputs: (*inputs[:2], not inputs[2])
    )
    return algorithm


def bear() -> dict[str, Any]:
    algorithm = build()
    modules = algorithm.impl.modules
    actor = mlp("actor/mlp", modules.policy, n_heads=2)
    vae = mlp("vae/encoder", modules.vae_encoder, n_heads=2)
    vae += mlp("vae/decoder", modules.vae_decoder)
    ensembles = {"critics": modules.q_funcs, "target_critics": modules.targ_q_funcs}
    critics, targets = (
        [link for k in (0, 1) for link in mlp(f"{name}/members/{k}", members[k])]
        for name, members in ensembles.items()
    )
    load(actor, vae, critics, targets)
    batch = d3rlpy.dataset.TransitionMiniBatch(
        observations=fixed.OBSERVATION,
        actions=fixed.ACTION,
        rewards=fixed.REWARD[:, None],
        next_observations=fixed.NEXT_OBSERVATION,
        next_actions=fixed.ACTION,
        terminals=fixed.TERMINAL[:, None],
        intervals=np.ones((fixed.N_ROWS, 1), "f4"),
        transitions=[],
    )
    # It puts the samples on the first axis.
    first = fixed.LATENT_NOISE, fixed.TARGET_NOISE.swapaxes(0, 1)
    mmd = fixed.PROPOSAL_NOISE.swapaxes(0, 1), fixed.SAMPLE_NOISE.swapaxes(0, 1)
    with drawing(*first, *mmd):
        metrics = algorithm.update(batch)
    results = {"vae": metrics["imitator_loss"], "critic": metrics["critic_loss"]}
    results["warmup_actor"] = metrics["actor_loss"]
    results |= gradients("vae", vae) | gradients("critic", critics)
    results |= gradients("warmup_actor", actor)
    with drawing(*first, fixed.ACTION_NOISE, *mmd):
        metrics = algorithm.update(batch)
    results |= {"actor": metrics["actor_loss"], "temperature": metrics["temp_loss"]}
    return {"peer": f"d3rlpy {d3rlpy.__version__}"} | results | gradients("actor", actor)


if __name__ == "__main__":
    fixed.store("bear", bear())
