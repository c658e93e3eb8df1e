"""`gnrl relations`: infer the hidden relations in a robot, or between tracked points."""

from typing import Any

import numpy as np

import gnrl
from gnrl import plot
from gnrl.data.merging import merge_by_robot
from gnrl.models.force.identification.relations import get_type_name
from gnrl.tracks import read_tracks, relate
from gnrl_experiments.cli.env_factory import reject_options
from gnrl_experiments.cli.options import RelationsOptions
from gnrl_experiments.cli.runtime import configure_torch

ROBOT_OPTIONS = ("robot", "episode", "every", "device")
"""The options that apply only to a robot's model."""
TRACK_OPTIONS = (
    *("time", "object", "coordinates", "sequence", "types", "all_related", "directed", "decoder"),
    *("neighbours", "updates", "forecast", "frames", "seed"),
)
"""The options that apply only to tracks."""
DEFAULT_FACTOR_THRESHOLD = 1.1
"""A constant is listed if it differs from its nominal value by more than this factor."""
FACTOR_THRESHOLDS = {"armature": 1.5, "friction": np.inf, "drag": np.inf}
"""The exceptions. A small armature is weakly identifiable, and friction and drag have no nominal value."""


def main(options: RelationsOptions) -> dict[str, Any]:
    """Return a robot's relations if a data file is given, and otherwise those in a file of tracks."""
    configure_torch(options)
    if options.data is None:
        return infer_track_relations(options)
    reject_options(options, TRACK_OPTIONS, "Options for tracks do not apply to a robot's model")
    model = gnrl.load(options.model, options.device)
    episodes = select_episodes(gnrl.load_data(options.data), options)
    relations = gnrl.find_relations(model, episodes, options.every)
    if options.plot is not None:
        plot.save(plot.relations(relations), options.plot)
    bodies = episodes.robot.topology.bodies
    table = relations.table()
    return {
        "robot": episodes.robot.name,
        "windows": len(relations.end),
        "relations_found": len(table),
        "relations": table,
        # A body's name is never empty, so the first column's key is unique.
        "matrix": [
            {"": name, **dict(zip(bodies, row, strict=True))}
            for name, row in zip(bodies, relations.matrix().round(2).tolist(), strict=True)
        ],
        "timeline": make_timeline_rows(relations) if options.every else [],
        "constants": list(filter(exceeds_factor_threshold, relations.constants())),
    }


def select_episodes(groups: list[gnrl.Episodes], options: RelationsOptions) -> gnrl.Episodes:
    """Return the episodes that `--robot`, `--episode` and `--every` select.

    Raises:
        ValueError: If they do not select exactly one robot, or the episode does not exist.
    """
    selected_groups = [group for group in groups if options.robot in (None, group.robot.name)]
    if len({group.robot.name for group in selected_groups}) != 1:
        names = ", ".join(dict.fromkeys(group.robot.name for group in groups))
        raise ValueError(f"{options.data} holds {names}. Choose one of them with --robot.")
    episodes, *other_groups = merge_by_robot(selected_groups)
    if other_groups:
        raise ValueError(f"{options.data} holds several robots named {episodes.robot.name}. Split the file.")
    if options.episode is None and options.every is None:
        return episodes
    index = options.episode or 0
    if index >= len(episodes):
        raise ValueError(f"--episode cannot be {index}: the episodes are numbered 0 to {len(episodes) - 1}.")
    return episodes.select(np.arange(len(episodes)) == index)


def exceeds_factor_threshold(row: dict[str, Any]) -> bool:
    """Return whether a row of `Relations.constants` differs enough from its nominal value to be listed."""
    threshold = FACTOR_THRESHOLDS.get(row["constant"], DEFAULT_FACTOR_THRESHOLD)
    return abs(np.log(row["factor"])) > np.log(threshold)


def make_timeline_rows(relations: gnrl.Relations) -> list[dict[str, Any]]:
    """Return a row per window, with its last step and the relations that were inferred from it."""
    names = [" - ".join(relations.robot.topology.bodies[body] for body in pair) for pair in relations.pairs]
    return [
        {
            "step": end,
            "relations": [f"{names[pair]} ({get_type_name(types[pair])})" for pair in types.nonzero()[0]],
        }
        for end, types in zip(relations.end.tolist(), relations.types, strict=True)
    ]


def infer_track_relations(options: RelationsOptions) -> dict[str, Any]:
    """Fit a relational model to the tracks in the file `options.model`, and return its relations."""
    path = options.model
    if path.is_dir() or path.suffix.lower() in (".safetensors", ".npz"):
        raise ValueError("Name a model's directory and then a data file, or one CSV or .npy file of tracks.")
    reject_options(options, ROBOT_OPTIONS, f"{path} holds tracks")
    if options.forecast is not None and options.forecast.exists():
        raise ValueError(f"{options.forecast} exists already. Name a new file for --forecast.")
    tracks = read_tracks(
        path,
        time=options.time,
        object=options.object,
        coordinates=options.coordinates,
        sequence=options.sequence,
    )
    update_counts: dict[str, Any] = {}
    if options.updates:
        update_counts = {"updates": options.updates, "polish": options.updates // 2}
    relations = relate(
        tracks,
        options.types,
        decoder=options.decoder,
        silent=not options.all_related,
        directed=options.directed,
        neighbours=options.neighbours,
        seed=options.seed,
        progress=True,
        **update_counts,
    )
    if options.forecast is not None:
        relations.forecast(options.frames).save(options.forecast)
    if options.plot is not None:
        plot.save(plot.track_relations(relations), options.plot)
    sequence_count, frame_count, object_count, _ = tracks.positions.shape
    table = relations.table()
    return {
        "sequences": sequence_count,
        "frames": frame_count,
        "objects": object_count,
        "explained": relations.model.compute_explained_fraction(relations.states),
        "relations_found": len(table),
        "relations": table,
    }
