"""Export of a model step or a policy as an ONNX file, for deployment without torch."""

from gnrl.exporting.model_step import export_onnx
from gnrl.exporting.policy import export_policy_onnx

__all__ = ["export_onnx", "export_policy_onnx"]
