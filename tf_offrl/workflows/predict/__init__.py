"""Shadow mode: the policy's action beside each logged one."""

from tf_offrl.workflows.predict.shadow_mode import predict

__all__ = ["predict"]
