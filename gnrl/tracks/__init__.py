"""Unsupervised inference of the relations between tracked points, without a robot model."""

from gnrl.data.mocap import read_motion, read_skeleton
from gnrl.data.tracks import Tracks, read_tracks
from gnrl.tracks.fitting import fit_tracks
from gnrl.tracks.model import Links, TrackConfig, TrackModel
from gnrl.tracks.relations import TrackRelations, relate

__all__ = [
    "Links",
    "TrackConfig",
    "TrackModel",
    "TrackRelations",
    "Tracks",
    "fit_tracks",
    "read_motion",
    "read_skeleton",
    "read_tracks",
    "relate",
]
