"""Reader of ROS 1 bags, and of ROS 2 bags in SQLite or MCAP. It requires the `ros` extra."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection, MessageDefinitionFormat
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

from gnrl.data.logs.columns import Column, Run, Table, check_table
from gnrl.data.logs.selectors import find_column, group_by_prefix
from gnrl.data.logs.topics import TopicReader

IDL_SEPARATOR = "=" * 80 + "\nIDL: "
"""Precedes the name and the text of each type in a definition that is in IDL."""
MAX_REORDERING = 0.5e9
"""Nanoseconds by which a message may be out of order. A larger step back is a restart of the clock."""

type Reader = rosbag1.Reader | rosbag2.Reader


def read_bag(path: Path, selectors: Sequence[str]) -> Run:
    """Return a table for each topic in the `selectors`, which are `TOPIC:FIELD`.

    Raises:
        ValueError: The bag is truncated, corrupt or too large, or a topic or a field is missing.
    """
    is_cdr = path.suffix.lower() != ".bag" or path.is_dir()
    with wrap_bag_errors(path):
        # SQLite would resolve a relative path that starts with `file:` as a URI.
        bag: Reader = rosbag2.Reader(path.absolute()) if is_cdr else rosbag1.Reader(path)
        bag.open()
    with closing(bag):
        topics = sorted({connection.topic for connection in bag.connections})
        readers = {}
        for prefix, fields in group_by_prefix(selectors, str(path), "topic", topics).items():
            topic = topics[find_column(prefix, topics, str(path), "topic")]
            connections = [connection for connection in bag.connections if connection.topic == topic]
            with wrap_bag_errors(path):
                definitions = read_definitions(connections)
            reader = TopicReader(
                f"{path}, topic {topic}", fields, connections[0].msgtype, definitions, is_cdr
            )
            readers[prefix] = reader
            for _, receive_time, data in iterate_messages(path, bag, connections):
                reader.add_message(receive_time, data)
            reader.decode_pending()
    return Run(str(path), build_tables(readers))


@contextmanager
def wrap_bag_errors(path: Path) -> Iterator[None]:
    """Report any error of rosbags as a ValueError about the bag `path`."""
    try:
        yield
    except Exception as error:  # rosbags, SQLite and the decompressors raise many types for corrupt data.
        raise ValueError(
            f"{path} is truncated, corrupt or not a ROS bag: {str(error).rstrip('.')}. Copy it again. If the "
            "recorder was interrupted, repair it with `rosbag reindex`, `ros2 bag reindex` or `mcap recover`."
        ) from error


def iterate_messages(
    path: Path, bag: Reader, connections: list[Connection]
) -> Iterator[tuple[Connection, int, bytes]]:
    """Yield the messages of `connections`, or raise ValueError if `bag` is corrupt."""
    with wrap_bag_errors(path):
        yield from bag.messages(connections)


def read_definitions(connections: Sequence[Connection]) -> dict[str, Any]:
    """Return the message types of one topic: those that the bag defines, or else the standard ones."""
    connection = connections[0]
    if any(other.msgtype != connection.msgtype for other in connections):
        raise ValueError(f"{connection.topic} has several message types")
    text = connection.msgdef.data
    if connection.msgdef.format == MessageDefinitionFormat.NONE:
        return dict(get_typestore(Stores.LATEST).fielddefs)
    # ROS 1 definitions omit the types `time` and `duration`, which the empty store has.
    definitions = dict(get_typestore(Stores.EMPTY).fielddefs)
    if connection.msgdef.format == MessageDefinitionFormat.MSG:
        return definitions | get_types_from_msg(text, connection.msgtype)
    for part in [part.partition("\n")[2] for part in text.split(IDL_SEPARATOR)[1:]] or [text]:
        definitions |= get_types_from_idl(part)
    return definitions


def build_tables(readers: dict[str, TopicReader]) -> list[Table]:
    """Return a table for each of `readers`, whose selectors get its key as their prefix."""
    for reader in readers.values():
        if not reader.row_count:
            raise ValueError(f"{reader.source} has no messages. Name another topic.")
    tables = []
    for (prefix, reader), time in zip(readers.items(), select_times(list(readers.values())), strict=True):
        columns = {
            text: field.build_columns(list(reader.field_names)) for text, field in reader.fields.items()
        }
        table = Table(
            reader.source, np.arange(len(time)), [Column("time", time, annotations=("ns",))], columns
        )
        table.add_prefix(prefix)
        # Messages of several publishers arrive slightly out of the order of their stamps.
        if -MAX_REORDERING < np.diff(time).min(initial=0) < 0:
            table.row_numbers = np.argsort(time, kind="stable")
            for group in (table.time, *columns.values()):
                for column in group:
                    column.values[:] = column.values[table.row_numbers]
        check_table(table, allow_empty_cells=True)
        tables.append(table)
    return tables


def select_times(readers: Sequence[TopicReader]) -> list[np.ndarray]:
    """Return the [message] nanoseconds of each topic, on the clock of the first topic.

    Header stamps are used if the first topic has them, since recording adds jitter. A topic that lacks them,
    or has them from another clock, gets its receive times, shifted by the first topic's stamps.
    """
    receive_times = [reader.receive_times.get_values() for reader in readers]
    all_stamps = [reader.stamps.get_values() for reader in readers]
    if not has_valid_stamps(all_stamps[0]):
        return receive_times
    offsets = all_stamps[0] - receive_times[0]
    times = [all_stamps[0]]
    for stamps, receive_time in zip(all_stamps[1:], receive_times[1:], strict=True):
        shifted = receive_time + np.interp(receive_time, receive_times[0], offsets)
        has_same_clock = has_valid_stamps(stamps) and abs(np.median(stamps - shifted)) < MAX_REORDERING
        times.append(stamps if has_same_clock else shifted)
    return times


def has_valid_stamps(stamps: np.ndarray) -> bool:
    """Return whether a publisher set and advanced `stamps` [message]. A simulation's first stamp may be 0."""
    return bool(stamps[1:].all() and np.ptp(stamps))
