"""Graph networks and supporting layers, independent of the robot code."""

from gnrl.nn.attention import SelfAttention
from gnrl.nn.block import GNBlock
from gnrl.nn.compiled import CompiledGN
from gnrl.nn.encode_process_decode import EncodeProcessDecode
from gnrl.nn.images import ImageCells, Slots
from gnrl.nn.interaction import InteractionNetwork
from gnrl.nn.layers import mlp
from gnrl.nn.normalizer import Normalizer
from gnrl.nn.recurrent import GraphGRU, RecurrentGN
from gnrl.nn.relation_network import RelationNetwork
from gnrl.nn.relations import RelationEncoder, TypedMessages
from gnrl.nn.widths import Widths

__all__ = [
    "CompiledGN",
    "EncodeProcessDecode",
    "GNBlock",
    "GraphGRU",
    "ImageCells",
    "InteractionNetwork",
    "Normalizer",
    "RecurrentGN",
    "RelationEncoder",
    "RelationNetwork",
    "SelfAttention",
    "Slots",
    "TypedMessages",
    "Widths",
    "mlp",
]
