"""The settings of fitted Q evaluation."""

import dataclasses

from tf_offrl.base.settings import Settings, setting
from tf_offrl.core import fields


@dataclasses.dataclass(frozen=True, kw_only=True)
class FQE(Settings):
    """A small preset, for a CPU."""

    discount: float = setting(0.99, "One discount for every candidate.", at_least=0, below=1)
    horizon: int | None = setting(
        None, "The step at which the task truly ends, if any.", at_least=1
    )
    train_steps: int = fields.train_steps(15_000)
    batch_size: int = fields.batch_size(128)
    critic_layers: tuple[int, ...] = fields.layers(64, 64)
    critic_learning_rate: float = fields.learning_rate(1e-3)
    update_rate: float = fields.update_rate(0.05)
    n_members: int = setting(
        5, "Critics for each candidate, each on resampled episodes.", at_least=2
    )
    n_train: int = setting(200_000, "Use random whole episodes up to this size.", at_least=1)
