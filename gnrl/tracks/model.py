"""A model of interacting objects that learns the relation types, and infers the graph, from motion alone."""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import torch
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeInt, PositiveFloat
from pydantic.dataclasses import dataclass
from torch import Tensor, nn
from torch.nn import functional

from gnrl.config import STRICT_CONFIG
from gnrl.tracks.candidates import Candidates, find_nearest_neighbors, to_row_indices
from gnrl.tracks.forces import CentralForces, Motion
from gnrl.tracks.general import GeneralDecoder
from gnrl.tracks.inference import RegressionTerms, estimate_variance, infer_edge_types, sum_messages

States = Float[Tensor, "sequence frame object feature"]

MIN_FRAMES = 8
"""Minimum length of a sequence."""
MAX_SEQUENCE_SIZE = 2_000_000
"""Maximum frames times objects in a sequence."""
MAX_MESSAGES_PER_CHUNK = 400_000
"""Candidate edges times frames that are decoded at once, which limits memory use."""
TRAINING_ITERATION_COUNT = 3
"""Posterior updates per training batch."""
RELATION_PENALTY = 0.5
"""Prior cost of a relation in nats, so that a pair with no evidence is unrelated."""
RANK_PENALTY = 1.5
"""Additional cost in nats per unit of the logarithm of a neighbor's rank by distance."""
PERTURBATION_PAIR_COUNT = 6
"""Antithetic pairs of perturbed initial states in a forecast of the forces decoder."""
PERTURBATION_STD = 0.1
"""Standard deviation of those perturbations, as a fraction of the mean change per step."""


@dataclass(frozen=True, config=STRICT_CONFIG)
class TrackConfig:
    """Options of a `TrackModel`."""

    decoder: Literal["forces", "general"] = "forces"
    """`CentralForces` or `GeneralDecoder`."""
    types: Annotated[int, Field(ge=2, le=8)] = 2
    """Number of edge types, including type 0."""
    silent: bool = True
    """Whether type 0 means no relation."""
    directed: bool = False
    """Whether the two directions of a pair may have different types."""
    neighbours: Annotated[int, Field(ge=1, le=64)] = 16
    """Maximum candidate senders per object. If there are more objects, the nearest are used."""
    dt: PositiveFloat = 1.0
    """For `forces`: seconds between frames."""
    axes: NonNegativeInt = 0
    """For `general`: the number of leading features that are a position."""
    body: bool = False
    """For `general`: whether the objects are the same parts of one body in every sequence."""
    lags: tuple[Annotated[int, Field(ge=3, le=32)], ...] = ()
    """For `general`: past frames to read besides the last three, as distances from the current frame."""
    width: Annotated[int, Field(ge=1, le=1024)] = 32
    """Hidden layer size."""


class Links(NamedTuple):
    """The inferred graph of each sequence: the candidate edges and their type probabilities."""

    senders: Int[Tensor, "sequence receiver slot"]
    probabilities: Float[Tensor, "sequence receiver slot type"]

    def matrix(self) -> Int[Tensor, "sequence sender receiver"]:
        """Return the most probable type of each pair, or 0 if the pair was not a candidate."""
        types = self.senders.new_zeros(*self.senders.shape[:2], self.senders.shape[1])
        return types.scatter(2, self.senders, self.probabilities.argmax(-1)).mT


def to_rows(states: States) -> Motion:
    """Reshape `states` to one row per object and sequence."""
    return states.transpose(1, 2).flatten(0, 1)


class TrackModel(nn.Module):
    """A decoder with typed messages. Instead of an encoder, it infers the graph that best explains the data.

    Args:
        config: Model options.
        objects: Objects per sequence, used only if `config.body` is set.
        features: Features per object.

    Raises:
        ValueError: If the decoder is "forces" and `features` is odd.
    """

    def __init__(self, config: TrackConfig, objects: int, features: int) -> None:
        super().__init__()
        self.config = config
        self.features = features
        message_type_count = config.types - config.silent
        self.decoder: CentralForces | GeneralDecoder
        if config.decoder == "general":
            part_count = objects if config.body else 0
            self.decoder = GeneralDecoder(
                features, message_type_count, config.width, config.axes, part_count, config.lags
            )
        elif features % 2:
            raise ValueError(
                f'decoder="forces" needs positions and then velocities, but got {features} features. '
                'Use decoder="general".'
            )
        else:
            self.decoder = CentralForces(features, message_type_count, config.width, config.dt)

    @torch.no_grad()
    def infer(self, states: ArrayLike) -> Links:
        """Infer one graph per sequence from `states` `[sequence, frame, object, feature]`.

        Raises:
            ValueError: If `states` has the wrong shape or is not finite.
        """
        sequences = validate_states(states, self.features)
        neighbors = self.find_neighbors(sequences)
        probabilities = [
            infer_edge_types(terms, reverse).probabilities
            for terms, reverse in self._iterate_terms(sequences, neighbors)
        ]
        return Links(neighbors, torch.cat(probabilities).view(*neighbors.shape, -1))

    @torch.no_grad()
    def forecast(self, states: ArrayLike, steps: int, links: Links | None = None) -> States:
        """Predict the frames that follow `states`, in its units.

        Forces can be chaotic, so that decoder returns the mean over slightly perturbed initial states.

        Args:
            states: `[sequence, frame, object, feature]` observations.
            steps: Number of frames to predict.
            links: The graph of each sequence. None infers it from `states`.

        Raises:
            ValueError: If `states` has the wrong shape or is not finite.
        """
        sequences = validate_states(states, self.features)
        if links is None:
            links = self.infer(sequences)
        past = sequences[:, -self.decoder.history_length :]
        if isinstance(self.decoder, GeneralDecoder):
            return self.rollout(past, steps, links)
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(PERTURBATION_PAIR_COUNT, *past.shape[2:], generator=generator)
        mean_change = sequences.diff(dim=1).abs().mean((1, 2))[:, None, None, None]
        perturbations = torch.cat([noise, -noise])[:, None] * PERTURBATION_STD * mean_change
        repeated = Links(*(values.repeat_interleave(2 * PERTURBATION_PAIR_COUNT, 0) for values in links))
        futures = self.rollout((past[:, None] + perturbations).flatten(0, 1), steps, repeated)
        return futures.unflatten(0, (len(past), -1)).mean(1)

    def rollout(self, states: States, steps: int, links: Links) -> States:
        """Predict the `steps` frames after `states` under `links`, differentiably and without validation."""
        weights = links.probabilities.flatten(0, 1)[..., int(self.config.silent) :]
        future = self.decoder.rollout(to_rows(states), to_row_indices(links.senders), weights, steps)
        return future.unflatten(0, links.senders.shape[:2]).transpose(1, 2)

    def loss(self, states: States, neighbors: Tensor, rows: slice) -> Tensor:
        """Return the Student-t loss of one-step predictions, under edge types drawn from their posterior.

        Args:
            states: Training windows.
            neighbors: The result of `find_neighbors` for their sequences.
            rows: The receivers to include, indexed as in `to_rows`.
        """
        candidates = Candidates.from_neighbors(neighbors)[rows]
        terms = self._compute_terms(to_rows(states), rows, candidates.senders, states.shape[2])
        reverse = None if self.config.directed else candidates.reverse
        probabilities, variance = infer_edge_types(terms, reverse, TRAINING_ITERATION_COUNT)
        # With the posterior mean instead of a sample, a stronger law could offset a lower probability.
        weights = functional.gumbel_softmax(probabilities.log(), hard=True)
        errors = terms.target - sum_messages(terms.messages, weights)
        return (errors.square() / (3 * variance)).log1p().mean()

    def find_neighbors(self, states: States) -> Int[Tensor, "sequence object slot"]:
        """Return each object's candidate senders: the nearest by position, or else by all features."""
        return find_nearest_neighbors(states[..., : self.decoder.axis_count or None], self.config.neighbours)

    @torch.no_grad()
    def compute_explained_fraction(self, states: States) -> float:
        """Return the fraction of the median one-step error that relations remove, on the first chunk."""
        terms, reverse = next(self._iterate_terms(states, self.find_neighbors(states)))
        errors = terms.target - sum_messages(terms.messages, infer_edge_types(terms, reverse).probabilities)
        return 1 - (estimate_variance(errors).sum() / estimate_variance(terms.target).sum()).sqrt().item()

    def _compute_terms(
        self, motion: Motion, rows: slice, senders: Tensor, object_count: int
    ) -> RegressionTerms:
        """Return the decoder's terms. If `config.silent` is set, add type 0 and penalize the other types."""
        terms = self.decoder.compute_terms(motion, rows, senders)
        if not self.config.silent:
            return terms
        slot_count = senders.shape[1]
        is_sorted_by_distance = slot_count < object_count - 1
        log_ranks = torch.arange(1.0, slot_count + 1).log()
        penalty = RELATION_PENALTY + RANK_PENALTY * is_sorted_by_distance * log_ranks
        messages = functional.pad(terms.messages, (0, 0, 0, 0, 1, 0))
        prior = functional.pad(terms.prior - penalty[:, None], (1, 0))
        return RegressionTerms(terms.target, messages, prior)

    def _iterate_terms(
        self, states: States, neighbors: Tensor
    ) -> Iterator[tuple[RegressionTerms, Tensor | None]]:
        """Yield the first two arguments of `infer_edge_types`, for one chunk of whole sequences at a time."""
        _, frame_count, object_count, _ = states.shape
        sequences_per_chunk = max(MAX_MESSAGES_PER_CHUNK // (neighbors[0].numel() * frame_count), 1)
        rows_per_call = max(MAX_MESSAGES_PER_CHUNK // (neighbors.shape[2] * frame_count), 1)
        chunks = zip(states.split(sequences_per_chunk), neighbors.split(sequences_per_chunk), strict=True)
        for chunk_states, chunk_neighbors in chunks:
            motion = to_rows(chunk_states)
            candidates = Candidates.from_neighbors(chunk_neighbors)
            row_terms = []
            for first_row in range(0, len(motion), rows_per_call):
                rows = slice(first_row, first_row + rows_per_call)
                row_terms.append(self._compute_terms(motion, rows, candidates.senders[rows], object_count))
            terms = RegressionTerms(*map(torch.cat, zip(*row_terms, strict=True)))
            yield terms, None if self.config.directed else candidates.reverse


def validate_states(states: ArrayLike, features: int | None = None) -> States:
    """Return `states` as a float32 tensor `[sequence, frame, object, feature]`.

    Raises:
        ValueError: If it has another shape, too few frames or objects, a feature count other than `features`,
            a sequence larger than `MAX_SEQUENCE_SIZE`, or values that are not finite.
    """
    values = torch.as_tensor(states, dtype=torch.float32)
    if (
        values.ndim != 4
        or not values.numel()
        or values.shape[1] < MIN_FRAMES
        or values.shape[2] < 2
        or features not in (None, values.shape[3])
    ):
        raise ValueError(
            f"states must be [sequence, frame, object, {features or 'feature'}] with at least "
            f"{MIN_FRAMES} frames and 2 objects, got {list(values.shape)}."
        )
    if values.shape[1] * values.shape[2] > MAX_SEQUENCE_SIZE:
        raise ValueError(
            f"Frames times objects must be at most {MAX_SEQUENCE_SIZE:,} per sequence, got "
            f"{values.shape[1]:,} frames of {values.shape[2]:,} objects. Split the sequences."
        )
    if not values.isfinite().all():
        raise ValueError("Some states are NaN or infinite. Interpolate them, or split the sequences there.")
    return values
