"""Conversion of the messages of one ROS topic to columns. It requires the `ros` extra."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gnrl.data.logs.buffers import ColumnBuffer
from gnrl.data.logs.columns import Column, check_size
from gnrl.data.logs.message_layout import MessageLayout, decode_numbers
from gnrl.data.logs.selectors import Selector, format_names, parse_selector

CHUNK_BYTES = 1 << 22
"""Serialized messages are decoded once they have this size."""
STAMP_FIELD = "header.stamp"
"""The seconds and nanoseconds at which a message was measured."""


class FieldReader:
    """Accumulates one field. Labeled elements are matched by label in each message, and others by index."""

    def __init__(self, source: str, selector: Selector) -> None:
        self.source = source
        self.selector = selector
        self.buffers: dict[str | int, ColumnBuffer] = {}
        self.chunks: dict[str | int, np.ndarray] = {}
        self.is_scalar = False

    def add_messages(self, layout: MessageLayout, messages: np.ndarray, rows: np.ndarray, size: int) -> None:
        """Store the field of `messages` [message, byte], which are the `rows` of a chunk of `size` rows."""
        arrays, labels = layout.find_field(self.selector.key)
        values = decode_numbers(messages, arrays)
        keys: Sequence[str | int] = labels or range(values.shape[1])
        known_keys = [*(self.buffers | self.chunks)]
        if keys and known_keys and not (labels and isinstance(known_keys[0], str)) and known_keys != [*keys]:
            raise ValueError(
                f"{self.source}: {self.selector.key!r} has {len(known_keys)} values in one message and "
                f"{len(keys)} in another, without a name for each. Record one command or state per message."
            )
        if keys:
            self.is_scalar = len(arrays) == 1 and arrays[0].is_scalar and not labels
        for key, column in zip(keys, values.T, strict=True):
            if key not in self.chunks:
                self.chunks[key] = np.full(size, np.nan)
            self.chunks[key][rows] = column

    def finish_chunk(self, first_row: int, size: int) -> None:
        """Append the current chunk, which has `size` rows from the row `first_row` of the topic."""
        for key in self.buffers | self.chunks:
            if key not in self.buffers:
                self.buffers[key] = ColumnBuffer(first_row)
            self.buffers[key].append(self.chunks[key] if key in self.chunks else np.full(size, np.nan))
        self.chunks = {}

    def build_columns(self, field_names: Sequence[str]) -> list[Column]:
        """Return the selected columns, or raise a ValueError that lists `field_names` if there are none."""
        key = self.selector.key
        if not self.buffers:
            raise ValueError(
                f"{self.source}: no message has numbers in the field {key!r}. "
                f"The fields with numbers are: {format_names(field_names) or 'none'}."
            )
        buffers = list(self.buffers.values())
        if self.is_scalar and self.selector.subscript is None:
            return [Column(key, buffers[0].get_values())]
        labels = [label for label in self.buffers if isinstance(label, str)]
        return [
            Column(key, buffers[index].get_values(), index, labels[index] if labels else None)
            for index in self.selector.select_indices(self.source, len(buffers), labels)
        ]


class TopicReader:
    """Accumulates the `selectors` and the timestamps of the messages of one topic."""

    def __init__(
        self,
        source: str,
        selectors: Sequence[str],
        message_type: str,
        definitions: dict[str, Any],
        is_cdr: bool,
    ) -> None:
        self.source = source
        self.message_type = message_type
        self.definitions = definitions
        self.is_cdr = is_cdr
        self.fields = {selector: FieldReader(source, parse_selector(selector)) for selector in selectors}
        self.field_names: dict[str, None] = {}
        """The numeric fields that have occurred, for error messages."""
        self.receive_times = ColumnBuffer()
        """When each message was recorded, in nanoseconds."""
        self.stamps = ColumnBuffer()
        """The header stamp of each message in nanoseconds, or 0."""
        self.row_count = 0
        self.pending_messages: list[bytes] = []
        self.pending_times: list[int] = []
        self.pending_bytes = 0

    def add_message(self, receive_time: int, data: bytes) -> None:
        """Store the serialized message `data`, which was recorded at `receive_time` nanoseconds."""
        self.pending_messages.append(data)
        self.pending_times.append(receive_time)
        self.pending_bytes += len(data)
        if self.pending_bytes > CHUNK_BYTES:
            self.decode_pending()

    def decode_pending(self) -> None:
        """Decode the stored messages, or raise ValueError if one is corrupt."""
        size = len(self.pending_messages)
        stamps = np.zeros(size)
        for layout, messages, rows in self._group_by_layout():
            for name, arrays in layout.numbers.items():
                if any(array.count for array in arrays):
                    self.field_names[name] = None
            for field in self.fields.values():
                field.add_messages(layout, messages, rows, size)
            arrays, _ = layout.find_field(STAMP_FIELD)
            if len(arrays) == 2:
                stamps[rows] = decode_numbers(messages, arrays) @ [1e9, 1]
        for field in self.fields.values():
            field.finish_chunk(self.row_count, size)
        self.stamps.append(stamps)
        self.receive_times.append(np.array(self.pending_times))
        self.row_count += size
        check_size(self.source, self.row_count * sum(len(field.buffers) for field in self.fields.values()))
        self.pending_messages = []
        self.pending_times = []
        self.pending_bytes = 0

    def _group_by_layout(self) -> Iterator[tuple[MessageLayout, np.ndarray, np.ndarray]]:
        """Yield each layout, its [message, byte] data and its rows in the chunk, in order of occurrence."""
        pending = self.pending_messages
        sizes = np.fromiter(map(len, pending), int, len(pending))
        for size in dict.fromkeys(sizes.tolist()):
            rows = np.flatnonzero(sizes == size)
            data = b"".join([pending[row] for row in rows.tolist()])
            messages = np.frombuffer(data, np.uint8).reshape(len(rows), size)
            while len(rows):
                try:
                    layout = MessageLayout(
                        messages[0].tobytes(), self.message_type, self.definitions, self.is_cdr
                    )
                except (ValueError, RecursionError) as error:
                    raise ValueError(
                        f"{self.source}: message {self.row_count + rows[0]} cannot be decoded: {error}. "
                        "Copy the bag again, or record it with its message definitions."
                    ) from None
                structure = messages.take(np.array(layout.structure_indices, int), 1)
                is_match = (structure == structure[0]).all(1)
                yield layout, messages[is_match], rows[is_match]
                messages = messages[~is_match]
                rows = rows[~is_match]
