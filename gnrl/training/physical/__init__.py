"""The first stage of training on logs: physical parameters, by multi-step Levenberg-Marquardt with priors."""

from gnrl.training.physical.config import IdentificationConfig
from gnrl.training.physical.identification import identify_parameters

__all__ = ["IdentificationConfig", "identify_parameters"]
