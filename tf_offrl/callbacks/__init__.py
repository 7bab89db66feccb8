"""Following a run from your own code, or in MLflow or Weights & Biases."""

from tf_offrl.callbacks.callback import Callback
from tf_offrl.callbacks.trackers import MLflow, WandB

__all__ = ["Callback", "MLflow", "WandB"]
