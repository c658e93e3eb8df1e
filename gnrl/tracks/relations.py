"""The high-level interface: from tracked positions to named relations and forecasts."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

from gnrl.data.tracks import Tracks
from gnrl.tracks.fitting import fit_tracks
from gnrl.tracks.forces import CentralForces
from gnrl.tracks.model import MIN_FRAMES, Links, States, TrackConfig, TrackModel

MAX_FORECAST_FRAMES = 10_000
"""Maximum length of a forecast."""


@dataclass(frozen=True)
class TrackRelations:
    """The result of `relate`: the input tracks, the fitted model and the inferred graphs."""

    tracks: Tracks
    model: TrackModel
    states: States
    """The model's input: normalized positions and, for the forces decoder, velocities."""
    links: Links

    def table(self) -> list[dict[str, Any]]:
        """List each pair and type that is the most probable in some sequence, the most frequent first.

        Returns:
            Rows with the object names `from` and `to`, the `type`, the fraction of sequences that have the
            relation (`share`), and its mean probability in those sequences (`confidence`).
        """
        config = self.model.config
        probabilities, types = self.links.probabilities.max(-1)
        # The probability of each (sender, receiver, type), by sequence.
        relations: defaultdict[tuple[int, int, int], dict[int, float]] = defaultdict(dict)
        for sequence, receiver, slot in (types >= config.silent).nonzero().tolist():
            edge = (sequence, receiver, slot)
            pair = (int(self.links.senders[edge]), receiver)
            first, second = pair if config.directed else sorted(pair)
            relations[first, second, int(types[edge])][sequence] = float(probabilities[edge])
        type_names = self.get_type_names()
        by_frequency = sorted(relations.items(), key=lambda item: (-len(item[1]), item[0]))
        return [
            {
                "from": self.tracks.names[first],
                "to": self.tracks.names[second],
                "type": type_names[type_index],
                "share": len(by_sequence) / len(self.states),
                "confidence": float(np.mean(list(by_sequence.values()))),
            }
            for (first, second, type_index), by_sequence in by_frequency
        ]

    def get_type_names(self) -> list[str]:
        """Return each type's label: its index and, for a force, its direction at the typical distance."""
        config = self.model.config
        names = [str(index) for index in range(config.silent, config.types)]
        if isinstance(self.model.decoder, CentralForces):
            attractions = self.model.decoder.compute_attraction().tolist()
            names = [
                f"{name} ({'attracts' if attraction > 0 else 'repels'})"
                for name, attraction in zip(names, attractions, strict=True)
            ]
        return ["none", *names] if config.silent else names

    def forecast(self, steps: int) -> Tracks:
        """Predict the `steps` frames that follow each sequence, in the units of `tracks`.

        Raises:
            ValueError: If `steps` is not between 1 and `MAX_FORECAST_FRAMES`.
        """
        if not 1 <= steps <= MAX_FORECAST_FRAMES:
            raise ValueError(f"A forecast must have 1 to {MAX_FORECAST_FRAMES:,} frames, got {steps}.")
        tracks = self.tracks
        future = self.model.forecast(self.states, steps, self.links)[..., : len(tracks.axes)].numpy()
        center, scale = _compute_normalization(tracks)
        start_times = tracks.starts + tracks.dt * self.states.shape[1]
        return replace(tracks, positions=center + scale * future, starts=start_times)


def relate(
    tracks: Tracks | ArrayLike,
    types: int = 1,
    *,
    decoder: Literal["forces", "general"] = "forces",
    silent: bool = True,
    directed: bool = False,
    neighbours: int = 16,
    **options: Any,
) -> TrackRelations:
    """Infer the relation type of each pair of objects in each sequence, without labels.

    Args:
        tracks: `Tracks`, or positions `[sequence, frame, object, axis]` or `[frame, object, axis]`.
        types: Number of relation types, not counting "no relation".
        decoder: "forces" learns central forces, and "general" assumes only that messages are additive.
        silent: Whether a pair may have no relation.
        directed: Whether the two directions of a pair may have different types.
        neighbours: Maximum candidate senders per object. If there are more objects, the nearest are used.
        **options: Passed to `fit_tracks`.

    Raises:
        ValueError: If there are too few frames or objects, nothing moves, or there is only one possible type.
    """
    if not isinstance(tracks, Tracks):
        tracks = Tracks.from_array(tracks)
    _, frame_count, object_count, axis_count = tracks.positions.shape
    if frame_count < MIN_FRAMES or object_count < 2 or not np.diff(tracks.positions, axis=1).any():
        raise ValueError(
            f"Relation inference needs at least 2 objects and {MIN_FRAMES} frames with motion, "
            f"got {object_count} objects and {frame_count} frames."
        )
    if types + silent < 2:
        raise ValueError(
            f"With types={types} and silent={silent}, every pair has the same type. Use at least two types."
        )
    config = TrackConfig(decoder, types + silent, silent, directed, neighbours, axes=axis_count)
    states = _compute_states(tracks, config)
    model = fit_tracks(states, config, **options)
    return TrackRelations(tracks, model, states, model.infer(states))


def _compute_normalization(tracks: Tracks) -> tuple[np.ndarray, float]:
    """Return the center and scale of the positions. Uncentered map coordinates exceed float32 precision."""
    center = tracks.positions.mean((0, 1, 2))
    return center, float(abs(tracks.positions - center).mean())


def _compute_states(tracks: Tracks, config: TrackConfig) -> States:
    """Return normalized positions and, for the forces decoder, their velocities per frame."""
    center, scale = _compute_normalization(tracks)
    positions = (tracks.positions - center) / scale
    if config.decoder == "general":
        return torch.tensor(positions, dtype=torch.float32)
    velocity = np.gradient(positions, axis=1, edge_order=2)
    # Richardson extrapolation makes the interior differences fourth-order.
    velocity[:, 2:-2] += (velocity[:, 2:-2] - (positions[:, 4:] - positions[:, :-4]) / 4) / 3
    return torch.tensor(np.concatenate([positions, velocity], -1), dtype=torch.float32)
