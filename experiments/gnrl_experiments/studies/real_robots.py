"""Joint-angle error on held-out logs of four real robots and one from PyBullet. Needs --data."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gnrl
import gnrl_envs
from gnrl.compiler import KernelMonitor
from gnrl.models import LearnedModel
from gnrl.training.joint_errors import measure_joint_errors
from gnrl_envs.loading.logged_file import read_logged_file
from gnrl_envs.mjcf_export.scoring import load_exported_model, load_source_model
from gnrl_envs.mujoco_model import MujocoModel
from gnrl_experiments.baselines.double_pendulum import IdentifiedPendulum
from gnrl_experiments.baselines.history_mlp import HistoryMLPConfig, train_history_mlp
from gnrl_experiments.baselines.mujoco_sysid import SysidConfig, fit_with_sysid
from gnrl_experiments.cli.options import ReproduceOptions
from gnrl_experiments.datasets.robot_logs import LOG_SETS, load_split, select_tenth
from gnrl_experiments.harness.external_data import find_external_file
from gnrl_experiments.harness.trials import get_seeds
from gnrl_experiments.results import Run, Scores, make_shared_runs

METRIC = "degrees_0.5s"
"""The headline metric."""
FIRST_TUNING_SEED = 100
"""Runs with this seed or a larger one are scored on the validation logs, and never read the test logs."""
HORIZON_SECONDS = (0.1, 0.5, 1)
"""The times into a rollout at which the error is reported."""
HISTORY_SECONDS = 0.5
"""The recorded time before each rollout that every method may observe."""
MLP_SECONDS = {"go2": 130, "so101": 110, "pendulum": 30, "arm": 45}
"""The CPU time for training an MLP, which is about that of gnrl's fit."""
SYSID_SECONDS = 180
"""The CPU time after which `mujoco.sysid` starts no further iteration."""
MLP_CONFIGS = {
    "go2": HistoryMLPConfig(history_steps=2, horizon=6, learning_rate=2e-2, weight_decay=0.2),
    "so101": HistoryMLPConfig(history_steps=10, learning_rate=1e-2, weight_decay=0.3, whitening_floor=0.03),
    "pendulum": HistoryMLPConfig(is_periodic=True),
    "arm": HistoryMLPConfig(horizon=4, learning_rate=1e-2),
}
"""The MLP's best hyperparameters on each robot's validation logs."""
SYSID_CONFIGS = {
    "go2": SysidConfig(max_window_count=32),
    "so101": SysidConfig(timestep=0.0051, max_window_count=64),
    "pendulum": SysidConfig(
        timestep=0.0025, window_seconds=0.25, max_window_count=200, inertial_parameter_count=5
    ),
}
"""The same for `mujoco.sysid`, which needs a robot file."""
AUTHORS_FILES = {"go2": "go2_identified.xml", "pendulum": "identified_parameters.yml"}
"""The models that the authors of the data identified."""


@dataclass(frozen=True)
class Trial:
    """The inputs of one run."""

    data_directory: Path
    case: str
    seed: int
    quick: bool

    def load_data(self) -> tuple[gnrl.Episodes, gnrl.Episodes]:
        """Return the training data and the held-out data."""
        return load_split(self.data_directory, self.case, self.seed >= FIRST_TUNING_SEED)


def runs(options: ReproduceOptions) -> Iterator[Run]:
    """Yield a run for each seed, robot and method. The deterministic methods run on the first seed."""
    for index, seed in enumerate(get_seeds(options)):
        for case, log_set in LOG_SETS.items():
            trial = Trial(find_external_file(options, log_set.directory).parent, case, seed, options.quick)
            has_file = case in SYSID_CONFIGS
            shared_methods = ["gnrl", "gnrl-mjcf"] if has_file else ["gnrl"]
            yield from make_shared_runs(case, shared_methods, seed, partial(measure_gnrl_and_export, trial))
            methods: dict[str, Callable[[Trial], dict[str, float]]] = {}
            if case in MLP_CONFIGS:
                methods["mlp"] = measure_mlp
            if has_file:
                methods["gnrl-tenth"] = measure_gnrl_on_tenth
            if index == 0 and case != "arm":
                methods["file"] = measure_file
            if index == 0 and has_file:
                methods["mujoco-sysid"] = measure_sysid
            if index == 0 and case in AUTHORS_FILES:
                methods["authors"] = measure_authors_model
            for method, measure in methods.items():
                yield Run(case, method, seed, partial(measure, trial))


def train_default_model(trial: Trial, train_data: gnrl.Episodes) -> tuple[LearnedModel, dict[str, float]]:
    """Train the default model with the default settings, and return it with its CPU time and errors."""
    budget: dict[str, Any] = {"updates": 2, "validations": 1} if trial.quick else {}
    start_time = time.process_time()
    with KernelMonitor(time.process_time) as monitor:
        model = gnrl.train(train_data, seed=trial.seed, **budget)
    timing = {"cpu_seconds": monitor.get_seconds() - start_time, "build_seconds": monitor.build_seconds}
    return model, timing | score_model(model, trial.load_data()[1])


def measure_gnrl_and_export(trial: Trial) -> Scores:
    """Score the default model and, if it applies, its exported file in plain MuJoCo."""
    train_data, _ = trial.load_data()
    model, metrics = train_default_model(trial, train_data)
    if trial.case not in SYSID_CONFIGS:
        return {"gnrl": metrics}
    (identification,) = model.identifications
    assert identification is not None
    with TemporaryDirectory() as directory:
        path = Path(directory, "identified.xml")
        gnrl_envs.export_mjcf(model, path)
        export_metrics = {"cpu_seconds": identification.mjcf_seconds} | measure_file(trial, path)
    return {"gnrl": metrics, "gnrl-mjcf": export_metrics}


def measure_gnrl_on_tenth(trial: Trial) -> dict[str, float]:
    """Score the default model on a tenth of the training data."""
    return train_default_model(trial, select_tenth(trial.load_data()[0], trial.seed))[1]


def measure_mlp(trial: Trial) -> dict[str, float]:
    """Score the tuned MLP with history."""
    budget: dict[str, Any] = {"updates": None, "max_seconds": MLP_SECONDS[trial.case], "clock": "cpu"}
    if trial.quick:
        budget = {"updates": 2, "validations": 1}
    train_data, held_out_data = trial.load_data()
    start_time = time.process_time()
    model = train_history_mlp(train_data, MLP_CONFIGS[trial.case], trial.seed, **budget)
    return {"cpu_seconds": time.process_time() - start_time} | score_model(model, held_out_data)


def measure_sysid(trial: Trial) -> dict[str, float]:
    """Score the fit of `mujoco.sysid` in plain MuJoCo."""
    train_data, held_out_data = trial.load_data()
    spec = read_logged_file(train_data.robot).spec
    start_time = time.process_time()
    result = fit_with_sysid(spec, train_data, SYSID_CONFIGS[trial.case], 0 if trial.quick else SYSID_SECONDS)
    return {
        "cpu_seconds": time.process_time() - start_time,
        "cpu_seconds_to_5_percent": result.seconds_to_5_percent,
        "iterations": result.iteration_count,
        "converged": result.has_converged,
    } | score_model(MujocoModel(result.model, train_data.dt), held_out_data)


def measure_file(trial: Trial, path: Path | None = None) -> dict[str, float]:
    """Score the identified file at `path`, or by default the file as given, in plain MuJoCo."""
    _, held_out_data = trial.load_data()
    model = load_exported_model(held_out_data, path) if path else load_source_model(held_out_data)
    metrics = score_model(model, held_out_data)
    if trial.case == "go2":
        # The legs are alike, so each value is the mean over the four.
        for kind in ("armature", "damping", "frictionloss"):
            means = getattr(model.model, f"dof_{kind}").reshape(4, 3).mean(0)
            metrics |= {
                f"{kind}_{joint}": mean for joint, mean in zip(("hip", "thigh", "calf"), means, strict=True)
            }
    return metrics


def measure_authors_model(trial: Trial) -> dict[str, float]:
    """Score the model in `AUTHORS_FILES`."""
    path = trial.data_directory / LOG_SETS[trial.case].directory / AUTHORS_FILES[trial.case]
    if path.suffix == ".xml":
        return measure_file(trial, path)
    _, held_out_data = trial.load_data()
    return score_model(IdentifiedPendulum(path, held_out_data.dt), held_out_data)


def score_model(model: gnrl.Model, held_out_data: gnrl.Episodes) -> dict[str, float]:
    """Return the mean joint error in degrees at `HORIZON_SECONDS`, on the same windows for any model.

    For a floating base, it also returns `error_20`, the relative error of the bodies' positions.
    """
    horizon, history_steps = (
        round(seconds / held_out_data.dt) for seconds in (HORIZON_SECONDS[-1], HISTORY_SECONDS)
    )
    errors = measure_joint_errors(model, held_out_data, horizon, history_steps)
    metrics = {f"degrees_{seconds:g}s": errors.get_mean_degrees(seconds) for seconds in HORIZON_SECONDS}
    if not errors.is_rotational.all():
        metrics["error_20"] = gnrl.rollout_errors(model, held_out_data, 20).at_horizons()["20"]
    return metrics
