"""Classes of scenes that differ only in the relations of their objects, after Raposo et al. (2017).

A class is a forest over the object types, given as the parent of each type.
"""

from itertools import product

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

TYPE_COUNT = 4
"""The object types."""
OBJECTS_PER_TYPE = 4
"""The objects of each type in a scene."""
CHILD_STD = torch.tensor([0.1, 0.1, 0.3, 0.3, 0.3, 1])
"""The conditional standard deviation of a child's position, colour and size. Every marginal one is 1."""
FEATURE_COUNT = len(CHILD_STD) + TYPE_COUNT
"""The features of an object: its attributes and its one-hot type."""
SCENE_SIZE = TYPE_COUNT * OBJECTS_PER_TYPE * FEATURE_COUNT
"""The length of a flattened scene."""


def enumerate_forests() -> Int[Tensor, "forest type"]:
    """Return every acyclic assignment of parents to the types. A root is its own parent."""
    parents = torch.tensor(list(product(range(TYPE_COUNT), repeat=TYPE_COUNT)))
    ancestors = parents
    for _ in range(TYPE_COUNT):
        ancestors = parents.gather(1, ancestors)
    return parents[(parents.gather(1, ancestors) == ancestors).all(1)]


def sample_scenes(parents: Int[Tensor, "scene type"]) -> Float[Tensor, "scene object feature"]:
    """Sample a scene of each class in `parents`, with torch's global RNG.

    The attributes of an object are correlated with those of one random object of its type's parent.
    """
    types = torch.arange(TYPE_COUNT).repeat_interleave(OBJECTS_PER_TYPE)
    is_root = (parents[:, types] == types)[..., None]
    parent_indices = OBJECTS_PER_TYPE * parents[:, types] + torch.randint(OBJECTS_PER_TYPE, is_root.shape[:2])
    noise = torch.randn(len(parents), len(types), len(CHILD_STD))
    attributes = noise
    for _ in range(TYPE_COUNT - 1):
        inherited = (1 - CHILD_STD**2).sqrt() * attributes.take_along_dim(parent_indices[..., None], 1)
        attributes = torch.where(is_root, noise, inherited + CHILD_STD * noise)
    return torch.cat([attributes, functional.one_hot(types).expand(len(parents), -1, -1)], -1)
