import torch

from gnrl.training.muon import Muon


def test_muon_matches_torch_within_bfloat16_precision():
    shapes = [(32, 19), (8, 32), (32, 32), (40, 96), (96, 40), (1, 5)]
    initial_weights = [torch.randn(shape) for shape in shapes]
    weights = [initial.clone().requires_grad_() for initial in initial_weights]
    references = [initial.clone().requires_grad_() for initial in initial_weights]
    optimizers = [
        Muon(weights, lr=0.02, weight_decay=0.1),
        torch.optim.Muon(references, lr=0.02, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(4):
        for weight, reference in zip(weights, references, strict=True):
            weight.grad = torch.randn_like(weight)
            reference.grad = weight.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for initial, weight, reference in zip(initial_weights, weights, references, strict=True):
        assert (weight - reference).norm() < 0.05 * (reference - initial).norm()
