"""Readers of Acclaim ASF skeletons and AMC motions, the formats of the CMU motion capture database."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from gnrl.data.tracks import Tracks

METERS_PER_INCH = 0.0254
"""ASF lengths are in inches times the file's length unit."""
MAX_FILE_BYTES = 256 << 20
"""The size limit of an ASF or AMC file."""
MAX_BONE_COUNT = 1000
"""The limit on the bones of a skeleton, including the root."""
CHANNELS = ("tx", "ty", "tz", "rx", "ry", "rz")
"""The degrees of freedom that a bone can have: translations and rotations."""


@dataclass
class Bone:
    """One segment of a skeleton, in the file's units.

    Attributes:
        name: The name in the file.
        parent: The index of the parent bone, or -1 for the root.
        direction: The unit vector along the bone in the rest pose.
        length: The distance to the bone's far end.
        axis: The x, y and z Euler angles of the frame in which the bone rotates.
        order: The order in which those angles apply.
        channels: The bone's degrees of freedom, from `CHANNELS`, in the order of the AMC file.
    """

    name: str = "root"
    parent: int = -1
    direction: np.ndarray = field(default_factory=lambda: np.zeros(3))
    length: float = 0.0
    axis: np.ndarray = field(default_factory=lambda: np.zeros(3))
    order: str = "xyz"
    channels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Skeleton:
    """The content of an ASF file.

    Attributes:
        bones: The root, then the other bones in the file's order.
        meters_per_unit: The file's unit of length.
        uses_degrees: Whether angles are in degrees instead of radians.
    """

    bones: tuple[Bone, ...]
    meters_per_unit: float
    uses_degrees: bool


def read_skeleton(path: str | Path) -> Skeleton:
    """Read an ASF file.

    Raises:
        ValueError: If the file is missing, too large or malformed. The message names the line.
    """
    reader = _LineReader(Path(path), "ASF")
    bones = [Bone()]
    section = ""
    length_scale = 1.0
    uses_degrees = True
    with reader.locate_errors():
        for keyword, *values in reader:
            key = keyword.lower()
            if key.startswith(":"):
                section = key
            elif section == ":units" and key == "length":
                length_scale = _parse_numbers(values, 1)[0]
            elif section == ":units" and key == "angle":
                uses_degrees = values[0].lower().startswith("deg")
            elif section == ":bonedata" and key == "begin":
                bones.append(Bone(""))
            elif section in (":root", ":bonedata"):
                _set_bone_field(bones[0] if section == ":root" else bones[-1], key, values)
            elif section == ":hierarchy" and key not in ("begin", "end"):
                for child in values:
                    bones[_find_bone(bones, child)].parent = _find_bone(bones, keyword)
            if len(bones) > MAX_BONE_COUNT:
                raise ValueError(f"it has over {MAX_BONE_COUNT} bones")
        if len(bones) < 2 or length_scale <= 0 or len(_sort_from_root(bones)) < len(bones):
            raise ValueError("it needs a unit above 0, and bones that all hang from the root")
    return Skeleton(tuple(bones), METERS_PER_INCH / length_scale, uses_degrees)


def read_motion(path: str | Path, skeleton: Skeleton, rate: float = 120) -> Tracks:
    """Read an AMC file.

    Args:
        path: The file.
        skeleton: The skeleton that it animates, from `read_skeleton`.
        rate: Frames per second, which the file does not record.

    Returns:
        One track per bone: the position of its far end, in meters.

    Raises:
        ValueError: If the file is missing, too large or malformed. The message names the line.
    """
    channel_values, frame_count, uses_degrees = _read_frames(Path(path), skeleton)
    bones = skeleton.bones
    # The extra last column stays zero. It is the origin, which the root's parent index -1 selects.
    positions = np.zeros((frame_count, len(bones) + 1, 3))
    rotations = {-1: Rotation.identity()}
    for index in _sort_from_root(bones):
        bone = bones[index]
        joint_rotation = Rotation.identity(frame_count)
        translation = np.zeros((frame_count, 3))
        columns = np.transpose(channel_values.get(bone.name.lower(), []))
        for channel, values in zip(bone.channels, columns, strict=True):
            axis = channel[1]
            if channel.startswith("t"):
                translation[:, "xyz".index(axis)] = values
            else:
                joint_rotation = Rotation.from_euler(axis, values[:, None], uses_degrees) * joint_rotation
        frame_angles = bone.axis[["xyz".index(axis) for axis in bone.order]]
        frame = Rotation.from_euler(bone.order, frame_angles, skeleton.uses_degrees)
        rotations[index] = rotations[bone.parent] * frame * joint_rotation * frame.inv()
        positions[:, index] = (
            positions[:, bone.parent]
            + rotations[bone.parent].apply(translation)
            + rotations[index].apply(bone.length * bone.direction)
        )
    names = [bone.name for bone in bones]
    return Tracks.from_array(skeleton.meters_per_unit * positions[:, :-1], 1 / rate, names)


class _LineReader:
    """Iterates over the words of each non-empty line, without comments."""

    def __init__(self, path: Path, file_format: str) -> None:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(
                f"There is no {file_format} file of at most {MAX_FILE_BYTES >> 20} MiB at {path}."
            )
        self.path = path
        self.file_format = file_format
        self.line_number = 0

    def __iter__(self) -> Iterator[list[str]]:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            for line_number, line in enumerate(file, 1):
                self.line_number = line_number
                if words := line.partition("#")[0].split():
                    yield words

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Add the path and the current line number to a parsing error."""
        try:
            yield
        except (ValueError, IndexError) as error:
            cause = "a value is missing" if isinstance(error, IndexError) else str(error)[:200]
            raise ValueError(
                f"{self.path}, line {self.line_number}: {cause}. "
                f"Expected an {self.file_format} file in the format of the CMU database."
            ) from None


def _read_frames(path: Path, skeleton: Skeleton) -> tuple[dict[str, list[np.ndarray]], int, bool]:
    """Return each moving bone's channel values per frame, the frame count, and whether they use degrees."""
    reader = _LineReader(path, "AMC")
    channel_counts = {bone.name.lower(): len(bone.channels) for bone in skeleton.bones if bone.channels}
    channel_values: dict[str, list[np.ndarray]] = {name: [] for name in channel_counts}
    uses_degrees = skeleton.uses_degrees
    frame_count = 0
    frame_number = 0

    def validate_frame() -> None:
        for name, rows in channel_values.items():
            if len(rows) != frame_count:
                raise ValueError(f"frame {frame_number} needs one line for {name}")

    with reader.locate_errors():
        for keyword, *values in reader:
            key = keyword.lower()
            if key.startswith(":"):
                uses_degrees = {":degrees": True, ":radians": False}.get(key, uses_degrees)
            elif key in channel_values:
                channel_values[key].append(_parse_numbers(values, channel_counts[key]))
            elif values or not key.isdigit() or (frame_count and int(key) != frame_number + 1):
                raise ValueError(f"{keyword!r} is neither a bone that moves nor the next frame's number")
            else:
                validate_frame()
                frame_count += 1
                frame_number = int(key)
        validate_frame()
        if not frame_count or not channel_values:
            raise ValueError("it has no frames")
    return channel_values, frame_count, uses_degrees


def _parse_numbers(words: list[str], count: int) -> np.ndarray:
    values = np.array(words, float)
    if values.shape != (count,) or not np.isfinite(values).all():
        raise ValueError(f"it needs {count} finite numbers")
    return values


def _set_bone_field(bone: Bone, key: str, values: list[str]) -> None:
    if key == "name":
        bone.name = values[0]
    elif key == "direction":
        bone.direction = _parse_numbers(values, 3)
    elif key == "orientation":
        bone.axis = _parse_numbers(values, 3)
    elif key == "length":
        bone.length = _parse_numbers(values, 1)[0]
    elif key == "axis":
        if len(values) > 1:
            bone.axis = _parse_numbers(values[:-1], 3)
        bone.order = values[-1].lower()
    elif key in ("dof", "order"):
        bone.channels = tuple(word.lower() for word in values)
    if sorted(bone.order) != list("xyz") or len(set(bone.channels) & set(CHANNELS)) != len(bone.channels):
        raise ValueError(f"axes are an order of XYZ, and a dof is one of {' '.join(CHANNELS)}")


def _find_bone(bones: list[Bone], name: str) -> int:
    indices = [index for index, bone in enumerate(bones) if bone.name.lower() == name.lower()]
    if len(indices) != 1:
        raise ValueError(f"the skeleton has {len(indices)} bones named {name!r}")
    return indices[0]


def _sort_from_root(bones: Sequence[Bone]) -> list[int]:
    """Return the indices of the root and its descendants, each after its parent."""
    order = [0] if bones[0].parent < 0 else []
    for parent in order:
        order += [index for index, bone in enumerate(bones) if bone.parent == parent]
    return order
