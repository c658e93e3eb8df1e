"""Base classes and value ranges for the options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from tyro.conf import Suppress, UseAppendAction

ModelName = Literal["gn", "paper", "mlp", "mlp-rigid"]
PlannerName = Literal["adam", "hybrid", "guided", "gradient", "quick", "precise", "mppi", "icem"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Repeat = Annotated[int, Field(ge=1, le=500)]
Substeps = Annotated[int, Field(ge=1, le=1000)]
EpisodeCount = Annotated[int, Field(ge=1, le=1000)]


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """The options of every command."""

    json: bool = False
    """Print the result as one JSON object."""
    debug: bool = False
    """Print the traceback of an error."""


@dataclass(frozen=True, kw_only=True)
class RunDirectoryOptions(CommandOptions):
    """The options of a command that writes a run directory."""

    out: Path | None = None
    """The run directory."""
    overwrite: bool = False
    """Start again and replace the results in the run directory."""
    rerun_source: Suppress[Path | None] = None
    """The run directory that gnrl rerun repeats. It is not a flag, and is not saved."""


@dataclass(frozen=True, kw_only=True)
class TensorBoardOptions:
    """The options of a command that has training curves."""

    tensorboard: bool = False
    """Write the curves as TensorBoard events to the run directory's subdirectory tensorboard."""


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(CommandOptions):
    """The options of a command that runs a model."""

    device: str = "cpu"
    """The torch device, such as cpu or cuda."""
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    """CPU threads for torch. More than one rarely helps. Results are reproducible at a fixed count."""


@dataclass(frozen=True, kw_only=True)
class CompileOptions(DeviceOptions):
    """The options of a command that can compile its model."""

    compile: Literal["auto", "on", "off"] = "auto"
    """Run the model as native kernels, which are built once and cached. auto does so on a CPU."""

    @property
    def compile_flag(self) -> bool | None:
        """`compile` as the library's argument: True, False, or None for auto."""
        return {"on": True, "off": False}.get(self.compile)


@dataclass(frozen=True, kw_only=True)
class RobotFileOptions:
    """The options that apply only to an MJCF or URDF file."""

    floating_base: bool = False
    """Add a free joint to a robot file's fixed base."""
    floor: bool = False
    """Add a floor at height 0 to a robot file."""
    step_seconds: Annotated[float, Field(ge=1e-5, le=10)] | None = None
    """A robot file's control step, in seconds. By default the multiple of its timestep nearest to 0.02."""
    episode_seconds: Annotated[float, Field(gt=0, le=3600)] | None = None
    """A robot file's episode duration, in seconds. By default 6."""


@dataclass(frozen=True, kw_only=True)
class EnvOptions(RobotFileOptions):
    """The options of a command that creates an env."""

    reward: str | None = None
    """FILE.py[:NAME]: a reward function of (frames, action, params, time)."""
    param: UseAppendAction[tuple[str, ...]] = ()
    """A parameter of that reward, such as target=0.4,0,0.3. By default from PARAMS in its file."""
    vary: UseAppendAction[tuple[str, ...]] = ()
    """Domain randomization of the simulated robot, such as mass=2, springs=3 or delay=2."""
