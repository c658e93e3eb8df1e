"""Options of the commands that control a robot or train an agent."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from tyro.conf import Positional, Suppress

from gnrl_experiments.cli.options.base import (
    CompileOptions,
    EnvOptions,
    EpisodeCount,
    ModelName,
    PlannerName,
    Repeat,
    RunDirectoryOptions,
    Seed,
    Substeps,
    TensorBoardOptions,
)


@dataclass(frozen=True, kw_only=True)
class ControlOptions(EnvOptions, CompileOptions):
    """The options of a command that runs model predictive control."""

    planner: PlannerName | None = None
    """The trajectory optimizer. By default adam, or guided with a policy."""
    episodes: EpisodeCount = 3
    """The number of evaluation episodes, which run in parallel."""
    lookahead: Annotated[float, Field(gt=0, le=10)] | None = None
    """The planning horizon, in seconds. By default the task's."""
    replan_every: PositiveInt = 1
    """Model steps between searches. The current plan is followed in between."""
    probe: NonNegativeInt = 0
    """Steps at the start of each episode whose actions are chosen for system identification."""
    caution: Annotated[float, Field(ge=-10, le=10)] = 0.5
    """The penalty on a plan, in standard deviations of an ensemble's predicted returns."""
    deadline_ms: PositiveFloat | None = None
    """The time limit of each search, in milliseconds. Results then depend on the machine's speed."""
    max_rate: PositiveFloat | None = None
    """The maximum change of an action per second. Actions range from -1 to 1."""
    fallback: tuple[Annotated[float, Field(ge=-1, le=1)], ...] = ()
    """The action when no plan is valid. By default motors are off and servos hold their position."""
    video: Path | None = None
    """Render the first episode with MuJoCo into this MP4 or GIF file."""
    seed: Seed = 0
    """The random seed."""


@dataclass(frozen=True, kw_only=True)
class RunOptions(ControlOptions, RunDirectoryOptions):
    """Collect random data, train and evaluate a model, plan with it and write a report."""

    env: Positional[str]
    """A task such as cartpole-swingup, a Gymnasium id, or an MJCF or URDF file."""
    out: Path | None = None
    """The run directory. By default runs/ENV-seedSEED."""
    steps: PositiveInt = 10_000
    """Control steps of random actions, including the validation data."""
    repeat: Repeat | None = None
    """Control steps per action. By default the task's."""
    model: ModelName = "gn"
    """The model architecture."""
    updates: PositiveInt | None = None
    """Gradient updates. The default depends on --model."""
    substeps: Substeps | None = None
    """Integration substeps per step of the gn model. Fewer are faster and less accurate."""
    baselines: tuple[ModelName, ...] = ()
    """Other architectures to train on the same data, for comparison in the report."""


@dataclass(frozen=True, kw_only=True)
class TrainedControlOptions(ControlOptions):
    """The options of a command that controls a robot with a saved model or policy."""

    model: Positional[Path]
    """A model's directory."""
    env: Positional[str]
    """A task, a Gymnasium id, or an MJCF or URDF file with the options that were used in training."""
    planner: PlannerName | Literal["policy"] | None = None  # type: ignore[assignment]
    """The trajectory optimizer. By default adam, or guided with a policy. policy runs no search."""
    policy: Literal["auto", "on", "off"] = "auto"
    """Plan with the policy and critic from gnrl learn. auto does so if they match the task and reward."""
    ensemble: tuple[Path, ...] = ()
    """Directories of other models of this robot, to plan with as an ensemble."""
    transfer: bool = False
    """Allow a robot, or robot parameters, that the model or the policy was not trained on."""


@dataclass(frozen=True, kw_only=True)
class PlanOptions(TrainedControlOptions):
    """Control a task by planning with a trained model."""

    diagnose: bool = False
    """Also plan with MuJoCo, and report whether the model, the planner or the reward limits the return."""
    simulator: bool = False
    """Plan with MuJoCo in place of the model, at the model's step. Needs --planner mppi."""
    gif: Path | None = None
    """Animate the first episode into this GIF file, without OpenGL."""
    real_time: bool = False
    """Plan in the background while the simulator runs on the wall clock. Needs two idle cores."""
    feedback: bool = False
    """Correct a plan with LQR gains while it is followed, under --real-time or --replan-every."""


@dataclass(frozen=True, kw_only=True)
class ViewOptions(TrainedControlOptions):
    """Show the controlled robot live in a browser, or replay a data file over the model's prediction."""

    env: Positional[str] = ""
    """A task, a Gymnasium id, or an MJCF or URDF file. It is optional with --data."""
    data: Path | None = None
    """Replay the episodes of this data file instead of controlling the robot."""
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address to listen on. Anyone who can reach it can use the page."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    """The TCP port, or 0 for any free one."""
    episodes: Suppress[int] = 1
    video: Suppress[Path | None] = None


@dataclass(frozen=True, kw_only=True)
class LearnOptions(EnvOptions, CompileOptions, TensorBoardOptions, RunDirectoryOptions):
    """Learn a task from scratch in rounds of data collection and training. Interrupted runs resume."""

    env: Positional[str]
    """A task such as walker-walk, a Gymnasium id, or an MJCF or URDF file with --reward."""
    out: Path | None = None
    """The run directory. By default runs/ENV-learn-seedSEED, or runs/ENV-offline-seedSEED."""
    steps: Annotated[int, Field(ge=1, le=10_000_000)] = 25_000
    """Total control steps, including random ones and excluding evaluation."""
    extend: bool = False
    """Continue the run in --out up to a larger --steps. Its results are replaced."""
    repeat: Repeat | None = None
    """Control steps per action. By default the number nearest to 40 ms."""
    model: Annotated[ModelName | Path, Field(union_mode="left_to_right")] = "gn"
    """The model architecture, or with --offline the directory of a trained model."""
    offline: bool = False
    """Train only a policy, on rollouts of --model. ENV supplies the robot, reward and start states."""
    infer: bool = False
    """Add memory and system identification to the gn model, for a robot that differs from its file."""
    members: Annotated[int, Field(ge=1, le=16)] = 1
    """The number of models in the ensemble."""
    model_updates: PositiveInt | None = None
    """Model updates per round of 2,500 steps. By default 150 for the gn model."""
    policy_updates: PositiveInt | None = None
    """Policy updates per round, by default 1,000 up to 40 dofs. More give higher returns per env step."""
    learn_reward: bool = False
    """Ignore the reward function, and learn a reward model from the env's rewards."""
    shaped_reward: bool = False
    """Learn from a built-in task's shaped reward instead of its own."""
    planner: PlannerName | Literal["policy"] = "guided"
    """The trajectory optimizer. With policy, collection and evaluation use the policy alone."""
    lookahead: Annotated[float, Field(gt=0, le=10)] | None = None
    """The planning horizon, in seconds. By default 0.28."""
    episodes: EpisodeCount = 5
    """The number of final evaluation episodes."""
    seed: Seed = 0
    """The random seed."""


@dataclass(frozen=True, kw_only=True)
class AgentOptions(EnvOptions, CompileOptions, TensorBoardOptions, RunDirectoryOptions):
    """Train a Stable-Baselines3 agent whose observations include a forward model's features."""

    env: Positional[str]
    """A robot as for gnrl run, a game such as stag-hunt, or a Python file with a PettingZoo env."""
    out: Path | None = None
    """The run directory. By default runs/ENV-agent."""
    algo: Literal["sac", "td3", "ppo"] | None = None
    """The algorithm. By default sac for a robot and ppo for a game."""
    features: tuple[str, ...] = ()
    """none, all, or a list. For a robot: messages, motion, reward, relations (by default all).
    For a game: messages, moves, own-move (by default own-move)."""
    steps: Annotated[int, Field(ge=50, le=100_000_000)] | None = None
    """Env steps. By default 30,000 for a robot, including the model's data; games have their own."""
    compare: bool = False
    """Also train an agent without a model, and report the ratio of the steps that the two need."""
    seed: Annotated[int, Field(ge=0, lt=2**28)] = 0
    """The random seed."""
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**28)], ...] = ()
    """Train one agent per seed, which gives the learning curves confidence intervals."""
    episodes: EpisodeCount | None = None
    """The number of final evaluation episodes. By default 5, or 256 in a game."""
    model_updates: PositiveInt | None = None
    """Gradient updates of the model. By default 400."""
    imagine: Literal["auto", "on", "off"] = "auto"
    """Mix model rollouts into a robot's replay buffer. auto does so with sac or td3 and a reward."""
    random_steps: PositiveInt = 2000
    """Control steps of random actions for a robot's initial model, capped at half of --steps."""
    repeat: Repeat | None = None
    """Control steps per action of a robot. By default the task's."""
    infer: bool = False
    """Add memory and system identification to the model, for a robot that differs from its file."""
    teams: Annotated[int, Field(ge=1, le=16)] | None = None
    """The number of independently trained teams of teammates in a game. By default 4."""
    team_steps: PositiveInt | None = None
    """Training steps per team. By default 250,000, or fewer for the small games."""
    watch_steps: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    """Env steps of the teams' play that the model is trained on. By default 100,000."""

    def get_feature_names(
        self, default: tuple[str, ...] | None, all_names: tuple[str, ...] | None
    ) -> tuple[str, ...] | None:
        """Return the names in `features`: `default` if it is empty, and `all_names` for `all`."""
        names = tuple(dict.fromkeys(",".join(self.features).lower().replace(",", " ").split()))
        return {(): default, ("all",): all_names, ("none",): ()}.get(names, names)
