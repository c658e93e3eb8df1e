"""Assignment of a module's parameters to optimizers."""

import torch
from torch import nn

from gnrl.training.muon import Muon
from gnrl.training.soap import Soap

ADAMW_BETAS = (0.9, 0.99)
"""Decay rates of AdamW's first and second moments."""


def make_optimizers(module: nn.Module, kind: str, weight_decay: float) -> list[torch.optim.Optimizer]:
    """Return an optimizer for the 2-D parameters of `module` and an AdamW for the others, where it has any.

    Args:
        module: Module whose parameters are optimized.
        kind: Optimizer of the 2-D parameters: "muon", "soap" or "adamw".
        weight_decay: Weight decay of the 2-D parameters. The others have none.
    """
    matrices = [parameter for parameter in module.parameters() if parameter.ndim == 2 and parameter.numel()]
    others = [parameter for parameter in module.parameters() if parameter.ndim != 2]
    optimizers: list[torch.optim.Optimizer] = []
    if matrices and kind == "muon":
        optimizers.append(Muon(matrices, weight_decay=weight_decay))
    elif matrices and kind == "soap":
        optimizers.append(Soap(matrices, weight_decay=weight_decay))
    elif matrices:
        optimizers.append(
            torch.optim.AdamW(matrices, betas=ADAMW_BETAS, weight_decay=weight_decay, fused=True)
        )
    if others:
        optimizers.append(torch.optim.AdamW(others, betas=ADAMW_BETAS, weight_decay=0, fused=True))
    return optimizers
