"""The byte offsets of the fields in a serialized ROS message. It requires the `ros` extra.

rosbags decodes one message at a time, with code that it generates from the definitions in the bag. A layout
runs no such code, and decodes all messages that share it in one NumPy operation.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from rosbags.interfaces import Nodetype

NUMBER_TYPES = {
    **dict.fromkeys(("bool", "byte", "char", "octet", "uint8"), "u1"),
    **{f"int{bits}": f"i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits // 8}" for bits in (16, 32, 64)},
    **{f"float{bits}": f"f{bits // 8}" for bits in (32, 64)},
}
"""The NumPy type code of each ROS type."""
NAME_FIELDS = ("name", "names", "joint_names")
"""String arrays that label the numeric arrays of a message."""
CDR_HEADER_BYTES = 4
"""The encapsulation header, whose second byte is 1 for little-endian data."""
PLACEHOLDER_FIELD = "structure_needs_at_least_one_member"
"""The only field of an empty message type. It is not serialized in ROS 1."""


@dataclass(frozen=True)
class NumberArray:
    """Consecutive numbers in a message."""

    offset: int
    dtype: np.dtype
    count: int
    is_scalar: bool


class MessageLayout:
    """The layout of one message. Fields have dotted paths, which the elements of an array of structs share.

    Args:
        data: The serialized message.
        message_type: Its type, which is a key of `definitions`.
        definitions: The constants and fields of each type, as rosbags parses them.
        is_cdr: Whether `data` has the serialization of ROS 2, as opposed to ROS 1.

    Raises:
        ValueError: `data` does not match the definition, or a type is undefined or unsupported.
    """

    def __init__(self, data: bytes, message_type: str, definitions: dict[str, Any], is_cdr: bool) -> None:
        self.data = data
        self.definitions = definitions
        self.is_cdr = is_cdr
        self.numbers = defaultdict[str, list[NumberArray]](list)
        self.names = defaultdict[str, list[str]](list)
        """The strings of each of `NAME_FIELDS`."""
        self.structure_indices: list[int] = []
        """The bytes of lengths and names. Messages of one size that agree in these share the layout."""
        self.offset = 0
        self.byte_order: Literal["little", "big"] = "little"
        if is_cdr:
            if data[:2] not in (b"\0\0", b"\0\1"):
                raise ValueError("its CDR encapsulation is not supported")
            self.byte_order = "little" if data[1] else "big"
            self.structure_indices += [0, 1]
            self.offset = CDR_HEADER_BYTES
        self._read_struct("", message_type)
        # A CDR message may be padded to a multiple of 4 bytes.
        if len(data) - self.offset > (3 if is_cdr else 0):
            raise ValueError(f"it is longer than a {message_type}")

    def _read_struct(self, prefix: str, message_type: str) -> None:
        if message_type not in self.definitions:
            raise ValueError(f"the bag does not define the type {message_type}")
        for name, (kind, details) in self.definitions[message_type][1]:
            if name == PLACEHOLDER_FIELD and not self.is_cdr:
                continue
            is_scalar = kind in (Nodetype.BASE, Nodetype.NAME)
            element, count = ((kind, details), 1) if is_scalar else details
            if kind == Nodetype.SEQUENCE:
                count = self._read_length()
            if count > len(self.data):
                raise ValueError(f"{prefix}{name} has {count} elements, in {len(self.data)} bytes")
            self._read_elements(prefix + name, element, count, is_scalar)

    def _read_elements(self, path: str, element: tuple[Nodetype, Any], count: int, is_scalar: bool) -> None:
        kind, details = element
        if kind == Nodetype.NAME:
            for _ in range(count):
                self._read_struct(f"{path}.", details)
        elif details[0] == "string":
            for _ in range(count):
                start = self._advance(self._read_length(), 1)
                if path.rpartition(".")[2] in NAME_FIELDS:
                    self.names[path].append(self.data[start : self.offset].rstrip(b"\0").decode())
                    self.structure_indices += range(start, self.offset)
        elif details[0] in NUMBER_TYPES:
            dtype = np.dtype(NUMBER_TYPES[details[0]]).newbyteorder(self.byte_order)
            start = self._advance(count * dtype.itemsize, dtype.itemsize if count else 1)
            self.numbers[path].append(NumberArray(start, dtype, count, is_scalar))
        else:
            raise ValueError(f"{path} has the unsupported type {details[0]}")

    def _read_length(self) -> int:
        start = self._advance(4, 4)
        self.structure_indices += range(start, self.offset)
        return int.from_bytes(self.data[start : self.offset], self.byte_order)

    def _advance(self, size: int, alignment: int) -> int:
        """Skip `size` bytes, which in CDR start at a multiple of `alignment`, and return their offset."""
        start = self.offset
        if self.is_cdr:
            start = CDR_HEADER_BYTES + alignment * math.ceil((start - CDR_HEADER_BYTES) / alignment)
        self.offset = start + size
        if self.offset > len(self.data):
            raise ValueError("it is shorter than its definition requires")
        return start

    def find_field(self, path: str) -> tuple[list[NumberArray], list[str]]:
        """Return the numbers at `path` and their labels, if they have any. The field may be absent.

        A struct of scalars, such as a quaternion, is labeled by its fields.
        """
        if path not in self.numbers:
            children = {key: arrays for key, arrays in self.numbers.items() if key.rpartition(".")[0] == path}
            if not all(len(arrays) == 1 and arrays[0].is_scalar for arrays in children.values()):
                return [], []
            return [arrays[0] for arrays in children.values()], [key.rpartition(".")[2] for key in children]
        arrays = self.numbers[path]
        count = sum(array.count for array in arrays)
        for names_path, names in self.names.items():
            scope = names_path.rpartition(".")[0]
            is_in_scope = not scope or path.startswith(f"{scope}.")
            is_list = len(arrays) > 1 or not arrays[0].is_scalar or scope
            if is_in_scope and is_list and len(set(names)) == len(names) == count:
                return arrays, names
        return arrays, []


def decode_numbers(messages: np.ndarray, arrays: list[NumberArray]) -> np.ndarray:
    """Return the [message, element] values of `arrays` in `messages` [message, byte], in float64."""
    parts = [
        messages[:, array.offset : array.offset + array.count * array.dtype.itemsize].view(array.dtype)
        for array in arrays
    ]
    return np.concatenate([np.empty((len(messages), 0)), *parts], 1)
