"""Neural relational inference (NRI), as published by Kipf et al. (2018)."""

from typing import Annotated, Literal

import torch
from jaxtyping import Float
from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass
from torch import Tensor, nn
from torch.nn import functional

from gnrl.config import STRICT_CONFIG
from gnrl.graph import aggregate_groups
from gnrl.nn import Normalizer, TypedMessages, mlp
from gnrl.nn.relations import Logits, compute_kl_divergence, make_sparse_prior, sample_relations
from gnrl.relations.encoders import CNNEncoder, MLPEncoder, Window

OUTPUT_VARIANCE = 5e-5
"""Variance of the decoder's Gaussian likelihood, in standardized units."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class NRIConfig:
    """Architecture and loss options of `NRI`."""

    encoder: Literal["mlp", "cnn"] = "mlp"
    decoder: Literal["markov", "recurrent"] = "markov"
    types: Annotated[int, Field(ge=2, le=16)] = 2
    """Number of edge types, including type 0."""
    silent: bool = False
    """Whether type 0 means no relation, and sends no message."""
    density: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Prior probability of a nonzero type. None gives a uniform prior."""
    width: PositiveInt = 256
    """Hidden layer size."""
    horizon: PositiveInt = 10
    """Open-loop prediction steps in the loss."""


class NRI(nn.Module):
    """A variational autoencoder whose latent variable is the type of each ordered pair of entities.

    Train it by passing `loss` to `gnrl.training.fit`. Unlike the paper, it standardizes the features, and
    standardizes their predicted changes separately.

    Args:
        example: Sample data, which sets the normalization and the number of frames that the encoder reads.
        config: Architecture and loss options.

    Raises:
        ValueError: If `example` is not finite, or is too short for the CNN encoder.
    """

    pairs: Tensor
    """[edge, 2]: sender and receiver indices, sorted by sender."""
    prior: Tensor
    """[type]: prior log-probabilities."""

    def __init__(self, example: Window, config: NRIConfig = NRIConfig()) -> None:  # noqa: B008
        super().__init__()
        _, self.frames, entity_count, features = example.shape
        width = config.width
        types = config.types
        self.config = config
        self.inputs = Normalizer(features).fit(example)
        self.changes = Normalizer(features).fit(self.inputs(example).diff(dim=1))
        self.register_buffer("pairs", (~torch.eye(entity_count, dtype=torch.bool)).nonzero())
        self.register_buffer("prior", make_sparse_prior(types, config.density or 1 - 1 / types))
        encoder_class = {"mlp": MLPEncoder, "cnn": CNNEncoder}[config.encoder]
        self.encoder = encoder_class(self.frames, features, width, types)
        self.cell = nn.GRUCell(features + width, width) if config.decoder == "recurrent" else None
        node_width = width if self.cell else features
        self.messages = TypedMessages(2 * node_width, width, width, types + 1 - config.silent)
        self.update = mlp([width if self.cell else features + width, width, width, features], nn.ReLU)

    def forward(self, window: Window) -> Logits:
        """Return the type logits of each row of `pairs`, from the last `frames` frames of `window`."""
        return self.encoder(self.inputs(window[:, -self.frames :]), *self.pairs.T)

    def step(
        self, state: Float[Tensor, "batch time entity feature"], relations: Logits, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Predict one step from each frame of the standardized `state`.

        Args:
            state: Standardized frames.
            relations: Weight of each type for each pair.
            memory: Hidden state of the recurrent decoder, which computes messages from it. None gives zeros.

        Returns:
            The next standardized state, and the next memory (None for the Markov decoder).
        """
        if self.cell and memory is None:
            memory = state.new_zeros(*state.shape[:-1], self.config.width)
        nodes = state if memory is None else memory
        pair_features = nodes.index_select(2, self.pairs.flatten()).unflatten(2, (-1, 2)).flatten(3)
        messages = self.messages.compute_per_type(pair_features).relu()
        messages = messages * relations[:, None, :, int(self.config.silent) :, None]
        incoming = aggregate_groups(messages.sum(3), self.pairs[:, 1], state.shape[2])
        features = torch.cat([state, incoming], -1)
        if self.cell and memory is not None:
            memory = self.cell(features.flatten(0, 2), memory.flatten(0, 2)).view_as(memory)
            features = memory
        return state + self.changes.inverse(self.update(features)), memory

    def loss(self, window: Window, relations: Logits | None = None) -> Tensor:
        """Return the negative ELBO of `window` per entity. If given, `relations` replaces the encoder."""
        states = self.inputs(window)
        kl_divergence = window.new_zeros(())
        horizon = min(self.config.horizon, window.shape[1] - 1)
        if relations is None:
            logits = self(window)
            relations = sample_relations(logits, hard=not self.training)
            kl_divergence = compute_kl_divergence(logits, self.prior).mean()
        if self.cell:
            predictions, memory = self._predict_teacher_forced(states[:, :-horizon], relations)
            for _ in range(horizon - 1):
                next_state, memory = self.step(predictions[-1], relations, memory)
                predictions.append(next_state)
            errors = torch.cat(predictions, 1) - states[:, 1:]
        else:
            step_count = (states.shape[1] - 1) // horizon * horizon
            predictions = [states[:, :step_count:horizon]]
            for _ in range(horizon):
                predictions.append(self.step(predictions[-1], relations, None)[0])
            errors = torch.stack(predictions[1:], 2).flatten(1, 2) - states[:, 1 : step_count + 1]
        reconstruction_loss = errors.square().sum((1, 2, 3)).mean() / (2 * OUTPUT_VARIANCE)
        return (reconstruction_loss + kl_divergence) / window.shape[2]

    @torch.no_grad()
    def forecast(
        self, window: Window, steps: int, relations: Logits | None = None, dynamic: bool = False
    ) -> Window:
        """Predict the `steps` frames that follow `window`, in its units.

        Args:
            window: Observed frames.
            steps: Number of frames to predict.
            relations: One-hot type of each pair. None uses the encoder's most probable types.
            dynamic: Whether to run the encoder again after each step, on the frames predicted so far.
        """
        observed_count = window.shape[1]
        if relations is None:
            relations = self._infer_one_hot(window)
        memory = None
        if self.cell:
            _, memory = self._predict_teacher_forced(self.inputs(window[:, :-1]), relations)
        for _ in range(steps):
            next_state, memory = self.step(self.inputs(window[:, -1:]), relations, memory)
            window = torch.cat([window, self.inputs.inverse(next_state)], 1)
            if dynamic:
                relations = self._infer_one_hot(window)
        return window[:, observed_count:]

    def _infer_one_hot(self, window: Window) -> Logits:
        """Return the most probable type of each pair, one-hot."""
        return functional.one_hot(self(window).argmax(-1), self.config.types).to(window)

    def _predict_teacher_forced(
        self, states: Window, relations: Logits
    ) -> tuple[list[Tensor], Tensor | None]:
        """Return the one-step prediction from each frame of `states`, and the final memory."""
        memory = None
        predictions = []
        for state in states.split(1, 1):
            next_state, memory = self.step(state, relations, memory)
            predictions.append(next_state)
        return predictions, memory
