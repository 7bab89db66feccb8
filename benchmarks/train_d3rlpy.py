"""d3rlpy's side of time_to_score.py. It takes a folder, same or default, a seed and a period."""

import sys
from pathlib import Path
from typing import Any

import d3rlpy
import numpy as np
from d3rlpy import optimizers, preprocessing

N_UPDATES = {"same": 60_000, "default": 1_000_000}


def like_our_preset(rewards: np.ndarray) -> Any:
    decay = optimizers.CosineAnnealingLRFactory(T_max=N_UPDATES["same"] // 2)  # A delayed actor.
    return d3rlpy.algos.ReBRACConfig(
        batch_size=256,
        tau=0.02,
        actor_beta=0.005,
        actor_optim_factory=optimizers.AdamFactory(lr_scheduler_factory=decay),
        actor_encoder_factory=d3rlpy.models.VectorEncoderFactory([128, 128]),
        critic_encoder_factory=d3rlpy.models.VectorEncoderFactory([128, 128], use_layer_norm=True),
        observation_scaler=preprocessing.StandardObservationScaler(),
        reward_scaler=preprocessing.MultiplyRewardScaler(1 / float(np.abs(rewards).mean())),
    )


def main(folder: Path, settings: str, seed: int, period: int) -> None:
    d3rlpy.seed(seed)
    columns, is_same = list(np.load(folder / "data.npz").values()), settings == "same"
    picker = d3rlpy.dataset.MultiStepTransitionPicker(3, 0.99) if is_same else None
    dataset = d3rlpy.dataset.MDPDataset(*columns, transition_picker=picker)
    algorithm = (like_our_preset(columns[2]) if is_same else d3rlpy.algos.ReBRACConfig()).create()

    def save(algorithm: Any, epoch: int, step: int) -> None:
        scaler = algorithm.observation_scaler
        scales = (scaler.mean, scaler.std + scaler.eps) if scaler else (0, 1)
        weights = [each.detach().numpy() for each in algorithm.impl.policy.parameters()]
        np.savez(folder / "partial.npz", *scales, *weights)
        (folder / "partial.npz").rename(folder / f"{settings}_{step}.npz")

    algorithm.fit(
        dataset,
        N_UPDATES[settings],
        period,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        epoch_callback=save,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
