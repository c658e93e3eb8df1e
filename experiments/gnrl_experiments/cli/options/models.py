"""Options of the commands that train, evaluate or export a model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from tyro.conf import Positional

from gnrl_experiments.cli.options.base import (
    CommandOptions,
    CompileOptions,
    DeviceOptions,
    ModelName,
    RunDirectoryOptions,
    Seed,
    Substeps,
    TensorBoardOptions,
)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(CompileOptions, TensorBoardOptions, RunDirectoryOptions):
    """Train a model on data files. The defaults of the training options depend on the model."""

    data: Positional[tuple[Path, ...]]
    """The data files."""
    out: Path = field()
    """The run directory."""
    model: ModelName = "gn"
    """The model architecture."""
    fine_tune: Path | None = None
    """Start from the model in this directory, whose architecture replaces --model."""
    updates: PositiveInt | None = None
    """Gradient updates."""
    max_seconds: PositiveFloat | None = None
    """Fit the training schedule into this time. The result then depends on the machine's speed."""
    batch_size: Annotated[int, Field(ge=1, le=65_536)] | None = None
    """Windows per update."""
    horizon: PositiveInt | None = None
    """Open-loop rollout steps in the loss."""
    learning_rate: PositiveFloat | None = None
    """The peak learning rate."""
    substeps: Substeps | None = None
    """Integration substeps per step of the gn model. Fewer are faster and less accurate."""
    memory: Annotated[int, Field(ge=0, le=64)] | None = None
    """Past steps that the gn or mlp model receives."""
    relations: Annotated[int, Field(ge=0, le=8)] | None = None
    """The number of hidden relation types that the gn model can infer. With any, logs train in one stage."""
    dynamic: bool = False
    """Make the gn model keep inferring relations and constants, which may change within an episode."""
    freeze: tuple[str, ...] = ()
    """For logs: physical parameters that keep their nominal value, such as mass or 'gain:FL_*', or a given
    one, such as friction:knee=0.2."""
    tie: tuple[str, ...] = ()
    """For logs: patterns of physical parameters that share one value, such as 'armature:*_hip'."""
    network: bool = True
    """For logs: train the network after the physical parameters."""
    seed: Seed = 0
    """The random seed."""
    resume: bool = False
    """Continue the unfinished run in the run directory."""


@dataclass(frozen=True, kw_only=True)
class EvalOptions(DeviceOptions):
    """Measure a model's rollout error on a data file, against the rigid-body terms and other models."""

    model: Positional[Path]
    """A model's directory."""
    data: Positional[Path]
    """A data file."""
    baselines: tuple[Path, ...] = ()
    """Directories of other models. The baselines of gnrl run are included automatically."""
    transfer: bool = False
    """Allow robots that the models were not trained on."""


@dataclass(frozen=True, kw_only=True)
class RelationsOptions(DeviceOptions):
    """Infer a robot's hidden springs and physical constants, or the relations between tracked points."""

    model: Positional[Path]
    """A model's directory, or a CSV or .npy file of tracks."""
    data: Positional[Path | None] = None
    """A data file. Required with a model."""
    robot: str | None = None
    """The robot's name, if the data file holds several."""
    episode: NonNegativeInt | None = None
    """Use only the episode with this zero-based index."""
    every: PositiveInt | None = None
    """Repeat the inference at this interval of steps, from past steps only, in --episode or episode 0."""
    plot: Path | None = None
    """Also write a figure to this PNG, SVG or PDF file."""
    time: str = "time"
    """The timestamp column. This option and those below apply only to tracks."""
    object: str = "object"
    """The column of object names."""
    coordinates: tuple[str, ...] = ()
    """The position columns. By default those of x, y and z that exist."""
    sequence: str | None = None
    """The column that identifies each recording. By default the one named sequence, if any."""
    types: Annotated[int, Field(ge=1, le=7)] = 1
    """The number of relation types."""
    all_related: bool = False
    """Assume that every pair has a relation, as electric charges do."""
    directed: bool = False
    """Allow a pair's two directions to have different types."""
    decoder: Literal["forces", "general"] = "forces"
    """forces assumes central forces that depend on distance. general assumes less, and needs more data."""
    neighbours: Annotated[int, Field(ge=1, le=64)] = 16
    """The number of nearest neighbours that each object may be related to."""
    updates: PositiveInt | None = None
    """Gradient updates."""
    forecast: Path | None = None
    """Write predicted future frames to this new CSV file."""
    frames: Annotated[int, Field(ge=1, le=10_000)] = 20
    """The number of frames in the forecast."""
    seed: Seed = 0
    """The random seed."""


@dataclass(frozen=True, kw_only=True)
class ExportOptions(CommandOptions):
    """Export a model, a policy or an identified robot file, for use without gnrl."""

    model: Positional[Path]
    """A model's directory."""
    onnx: Path | None = None
    """Write one model step to this ONNX file, with its state and memory as inputs and outputs."""
    policy_onnx: Path | None = None
    """Write the policy from gnrl learn to this ONNX file, which maps an observation to an action."""
    mjcf: Path | None = None
    """Write the robot's own file, with the parameters identified from its logs, to this MJCF file."""
    source: Path | None = None
    """For --mjcf: the robot's MJCF or URDF file, if it has moved since gnrl import."""
    data: Path | None = None
    """For --mjcf: the data file on which errors are measured. By default the validation episodes."""
    robot: str | None = None
    """The robot's name, if the model was trained on several."""
    batch: Annotated[int, Field(ge=1, le=4096)] = 1
    """The batch size of the exported graph."""
    overwrite: bool = False
    """Replace a file if it exists."""
