"""Training of the dynamics model that an agent uses."""

from typing import Any

import gnrl
from gnrl import Episodes
from gnrl.models import LearnedModel, ModelConfig

IDENTIFICATION_ROUNDS = 10
"""Training rounds of a model with system identification, which alternates with them."""


def fit_agent_model(
    data: Episodes, model: ModelConfig | LearnedModel, *, infer: bool, **options: Any
) -> LearnedModel:
    """Train a model in one round, or in `IDENTIFICATION_ROUNDS` rounds if `infer` is true.

    Args:
        data: The training episodes.
        model: The architecture of a new model, or a model of which a copy is fine-tuned.
        infer: Whether the model infers relations and constants.
        **options: Further keyword arguments of `gnrl.train`.

    Returns:
        The trained model.
    """
    return gnrl.train(data, model, validations=IDENTIFICATION_ROUNDS if infer else 1, **options)
