"""Offline reinforcement learning for TensorFlow 2 and Keras.

Names load on first use, so that importing the package does not import TensorFlow.
"""

import importlib
import os
import sys
from typing import Any

from tf_offrl.agents import AGENT_MODULES
from tf_offrl.envs import registration as _registration

__version__ = "2.0.0"

_HOMES = {
    "Callback": "tf_offrl.callbacks",
    "Checkpoints": "tf_offrl.config.experiment",
    "Dataset": "tf_offrl.data.dataset",
    "FQE": "tf_offrl.evaluation.off_policy.settings",
    "InputError": "tf_offrl.base.errors",
    "Judging": "tf_offrl.evaluation.off_policy.settings",
    "Limits": "tf_offrl.core.limits",
    "LoadedPolicy": "tf_offrl.evaluation.numpy_policy",
    "Online": "tf_offrl.config.experiment",
    "Run": "tf_offrl.runs.run",
    "TableColumns": "tf_offrl.data.columns",
    "TrainingError": "tf_offrl.base.errors",
    "estimate": "tf_offrl.workflows.selection.estimate",
    "export_policy": "tf_offrl.workflows.export_policy",
    "improve": "tf_offrl.workflows.improve.improve",
    "judge_trial": "tf_offrl.workflows.trials.judging",
    "load_dataset": "tf_offrl.workflows.load_dataset",
    "load_policy": "tf_offrl.runs.run",
    "plan_trial": "tf_offrl.workflows.trials.planning",
    "predict": "tf_offrl.workflows.predict",
    "train": "tf_offrl.workflows.train.offline",
    "train_online": "tf_offrl.workflows.train.online",
    **AGENT_MODULES,
}
__all__ = sorted(_HOMES)

_registration.register_own_environments()

if "tensorflow" not in sys.modules:  # A program that imported it first has made its own choice.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow announces oneDNN whatever the log level. Compiled updates never use its kernels.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def __getattr__(name: str) -> Any:
    if name == "callbacks":
        return importlib.import_module("tf_offrl.callbacks")
    if name not in _HOMES:
        raise AttributeError(f"module 'tf_offrl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
