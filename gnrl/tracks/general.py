"""A decoder that assumes only that messages are additive."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from gnrl.nn import Normalizer, TypedMessages, mlp
from gnrl.tracks.forces import Motion
from gnrl.tracks.inference import RegressionTerms

EMBEDDING_WIDTH = 16
"""Width of each of an object's four embeddings: two as a sender and two as a receiver."""


class GeneralDecoder(nn.Module):
    """Predicts each object's change from its last three frames, its lagged frames and its messages.

    Args:
        features: Features per object.
        types: Number of message types.
        width: Hidden layer size.
        axis_count: Number of leading features that are a position, and enter only through differences.
        part_count: If positive, every sequence is the same body with this many objects. Each object then
            has a learned embedding, and reads its offset from the centroid and the mean of all objects.
        lags: Additional past frames to read, as distances from the current frame.
    """

    moves: Tensor
    """[feature]: 1 for features that change in the calibration data, and 0 for the others."""
    input_noise_std = 0.0
    """Training noise on the history features. Without it, the decoder extrapolates and ignores messages."""

    def __init__(
        self, features: int, types: int, width: int, axis_count: int, part_count: int, lags: Sequence[int]
    ) -> None:
        super().__init__()
        self.axis_count = axis_count
        self.part_count = part_count
        self.lags = lags
        self.history_length = 1 + max([2, *lags])
        self.current_width = features if part_count else features - axis_count
        input_width = self.current_width + (2 + len(lags)) * features
        self.inputs = Normalizer(input_width)
        self.changes = Normalizer(features)
        self.gaps = Normalizer(axis_count)
        self.read = nn.Linear(input_width, 2 * width)
        self.encode = mlp([2 * width, 2 * width, 4 * EMBEDDING_WIDTH + features])
        self.codes = nn.Parameter(torch.zeros(part_count, 1, 2 * width))
        self.whole = mlp([2 * width] * 3) if part_count else None
        message_inputs = 2 * EMBEDDING_WIDTH + axis_count
        self.messages = TypedMessages(message_inputs, width, features, types + 1, init_scale=0.02)
        self.register_buffer("moves", torch.ones(features))

    def calibrate(self, motion: Motion, senders: Int[Tensor, "row slot"]) -> None:
        """Fit the normalizers to `motion`. Offsets are measured to each row's last sender."""
        targets = self._compute_targets(motion)
        self.inputs.fit(self._compute_inputs(motion))
        self.changes.fit(targets)
        self.gaps.fit((motion[senders[:, -1]] - motion)[..., : self.axis_count])
        self.moves.copy_(targets.flatten(0, 1).any(0))

    def compute_terms(self, motion: Motion, rows: slice, senders: Tensor) -> RegressionTerms:
        """Return the standardized changes of `rows` less their self terms, and the messages of `senders`."""
        self_terms, messages = self._predict(motion[:, :-1], rows, senders)
        target = self.changes(self._compute_targets(motion[rows])) - self_terms
        return RegressionTerms(target, messages, self_terms.new_zeros(messages.shape[:3]))

    def rollout(
        self, past: Motion, senders: Tensor, weights: Float[Tensor, "row slot type"], steps: int
    ) -> Motion:
        """Predict the `steps` frames after `past`, with each edge's types mixed by `weights`."""
        frames = past[:, -self.history_length :]
        for _ in range(steps):
            self_terms, messages = self._predict(frames[:, -self.history_length :], slice(None), senders)
            change = (self_terms + (weights[..., None, None] * messages).sum((1, 2))).clamp(-20, 20)
            extrapolated = frames[:, -1:] + self._mask_positions(frames[:, -2:].diff(dim=1))
            frames = torch.cat([frames, extrapolated + self.changes.inverse(change)], 1)
        return frames[:, self.history_length :]

    def _compute_inputs(self, motion: Motion) -> Tensor:
        """Return the current features and finite differences, at each frame that has a full history."""

        def get_lagged(lag: int) -> Motion:
            return motion[:, self.history_length - 1 - lag : motion.shape[1] - lag]

        current = get_lagged(0)
        first_difference = get_lagged(0) - get_lagged(1)
        inputs = [current[..., self.axis_count :]]
        if self.part_count:
            positions = current[..., : self.axis_count].unflatten(0, (-1, self.part_count))
            inputs.append((positions - positions.mean(1, keepdim=True)).flatten(0, 1))
        second_difference = first_difference - get_lagged(1) + get_lagged(2)
        lagged_differences = [current - get_lagged(lag) for lag in self.lags]
        return torch.cat([*inputs, first_difference, second_difference, *lagged_differences], -1)

    def _compute_targets(self, motion: Motion) -> Tensor:
        """Return each change that follows a full history, less a constant-velocity change of position."""
        changes = motion[:, self.history_length - 2 :].diff(dim=1)
        return changes[:, 1:] - self._mask_positions(changes[:, :-1])

    def _mask_positions(self, changes: Tensor) -> Tensor:
        """Keep the position features of `changes`, and zero the others."""
        return changes * (torch.arange(changes.shape[-1]) < self.axis_count)

    def _predict(
        self, motion: Motion, rows: slice, senders: Tensor
    ) -> tuple[Float[Tensor, "row step feature"], Float[Tensor, "row slot type step feature"]]:
        """Return the self term and the messages of `rows`, at each frame that has a full history."""
        inputs = self.inputs(self._compute_inputs(motion))
        positions = motion[:, self.history_length - 1 :, : self.axis_count]
        if self.input_noise_std:
            noise = torch.randn_like(inputs[..., self.current_width :])
            inputs[..., self.current_width :] += self.input_noise_std * noise
        hidden = self.read(inputs)
        if self.whole is not None:
            bodies = hidden.unflatten(0, (-1, self.part_count)) + self.codes
            hidden = (bodies + self.whole(functional.silu(bodies).mean(1, keepdim=True))).flatten(0, 1)
        encoded = self.encode(functional.silu(hidden))
        as_sender, as_receiver, self_terms = encoded.tensor_split(
            [2 * EMBEDDING_WIDTH, 4 * EMBEDDING_WIDTH], -1
        )
        sender_factor, sender_term = _gather_senders(as_sender, senders).chunk(2, -1)
        receiver_factor, receiver_term = as_receiver[rows, None].chunk(2, -1)
        # The product lets one layer represent interactions of both ends, such as a phase difference.
        pair_features = [
            sender_factor * receiver_factor,
            sender_term + receiver_term,
            self.gaps(_gather_senders(positions, senders) - positions[rows, None]),
        ]
        messages = self.messages.compute_per_type(torch.cat(pair_features, -1)).movedim(3, 2)
        return self_terms[rows] * self.moves, messages * self.moves


def _gather_senders(values: Tensor, senders: Int[Tensor, "row slot"]) -> Tensor:
    """Return `values[senders]`, with a faster backward pass than indexing."""
    return values.index_select(0, senders.flatten()).unflatten(0, senders.shape)
