"""Content hashes, which identify the inputs of a run, a model or a policy independently of their paths.

A set of hashes is a flat dict with keys such as `robot.mass` and `reward.source`, so that a comparison can
name the part that changed.
"""

from gnrl.hashing.digests import Hashes, describe_changes, hash_file, hash_numbers, hash_text
from gnrl.hashing.rewards import hash_function, hash_reward, hash_source
from gnrl.hashing.robots import REVISED_FIELDS, describe_robot_changes, hash_fixed_frames, hash_robot

__all__ = [
    "REVISED_FIELDS",
    "Hashes",
    "describe_changes",
    "describe_robot_changes",
    "hash_file",
    "hash_fixed_frames",
    "hash_function",
    "hash_numbers",
    "hash_reward",
    "hash_robot",
    "hash_source",
    "hash_text",
]
