"""The tasks of the dm_control suite."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, override

import mujoco

from gnrl.task import Params, Task
from gnrl_envs.base import Action, Array, RobotEnv
from gnrl_envs.output_suppression import (
    suppress_display_probe,
    suppress_logging_setup,
    suppress_mujoco_warnings,
)
from gnrl_envs.tasks.spec import TaskSpec

with suppress_display_probe(), suppress_logging_setup():
    from dm_control import suite

# Robot names for the tasks that change their domain's robot or its contacts. Others use the domain's name.
ROBOT_NAMES = {
    "cartpole-two_poles": "cartpole2",
    "cartpole-three_poles": "cartpole3",
    "dog-fetch": "dog_fetch",
    "finger-spin": "finger_spin",
    "lqr-lqr_2_1": "lqr_2_1",
    "lqr-lqr_6_2": "lqr_6_2",
    "manipulator-bring_ball": "manipulator_bring_ball",
    "manipulator-bring_peg": "manipulator_bring_peg",
    "manipulator-insert_ball": "manipulator_insert_ball",
    "manipulator-insert_peg": "manipulator_insert_peg",
    "point_mass-hard": "point_mass_hard",
    "quadruped-escape": "quadruped_escape",
    "quadruped-fetch": "quadruped_fetch",
    "stacker-stack_2": "stacker2",
    "stacker-stack_4": "stacker4",
}
LQR_SEED = 0
"""The seed of lqr's spring stiffnesses, which dm_control samples when it builds the model."""
LQR_FORCE = 10.0
"""The control limit in N that is given to lqr's actuators, which have none."""


class SuiteEnv(RobotEnv):
    """A suite task with dm_control's physics, initial states and reward. `make` creates it.

    Args:
        name: "<domain>-<task>".
        task_spec: The task's rewards in torch.
        seed: The seed of the initial states.
        repeat: The control steps for which `step` holds an action.
    """

    def __init__(self, name: str, task_spec: TaskSpec, seed: int | None, repeat: int) -> None:
        domain, task = name.split("-")
        source = _load_suite_env(domain, task)
        self.physics = source.physics
        self._source_task = source.task
        self._name = name
        self._task_spec = task_spec
        super().__init__(
            task if domain == "swimmer" else ROBOT_NAMES.get(name, domain),
            substeps=round(source.control_timestep() / self.physics.timestep()),
            seed=seed,
            repeat=repeat,
            varies=task_spec.varies,
            reward_evaluator=SuiteEnv._evaluate_source_reward,
        )

    @property
    def model(self) -> mujoco.MjModel:
        """The MuJoCo model that the source env owns."""
        return self.physics.model.ptr

    @property
    def data(self) -> mujoco.MjData:
        """The MuJoCo data that the source env owns."""
        return self.physics.data.ptr

    @override
    def start_episode(self) -> None:
        self._source_task.random.seed(self.np_random.integers(2**32))
        with suppress_mujoco_warnings(), self.physics.reset_context():
            self._source_task.initialize_episode(_HeadlessPhysics(self.physics))

    @override
    def make_task(self, params: Params) -> Task:
        return self._task_spec.bind(self._name, self.robot, params)

    @override
    def get_spec(self) -> mujoco.MjSpec:
        # The suite keeps no source, but MuJoCo can write out the model that it loaded last.
        reloaded = _load_suite_env(*self._name.split("-"))
        if reloaded.physics.model.nmesh:
            return super().get_spec()
        with TemporaryDirectory() as directory:
            path = str(Path(directory) / "model.xml")
            mujoco.mj_saveLastXML(path, reloaded.physics.model.ptr)
            return mujoco.MjSpec.from_file(path)

    @override
    def read_params(self) -> dict[str, Array]:
        return self._task_spec.params(self.physics)

    @override
    def simulate(self, action: Action) -> None:
        self.physics.set_control(self.controls(action))
        # dm_control raises on a warning, and logging it too would configure the root logger.
        with suppress_mujoco_warnings():
            self.physics.step(self.substeps)

    @override
    def is_terminated(self) -> bool:
        return self._source_task.get_termination(self.physics) is not None

    def _evaluate_source_reward(self, previous_state: dict[str, Array], action: Action) -> float:
        return float(self._source_task.get_reward(self.physics))


class _HeadlessPhysics:
    """A proxy of `physics` whose `contexts` attribute does not initialize OpenGL.

    quadruped-escape reads that attribute at each reset, to upload its terrain to any rendering context.
    """

    def __init__(self, physics: Any) -> None:
        self._physics = physics
        self.contexts = physics._contexts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._physics, name)


def _load_suite_env(domain: str, task: str) -> Any:
    if domain == "swimmer":
        return suite.swimmer.swimmer(int(task.removeprefix("swimmer")))
    # The cheetah's file uses a deprecated attribute, which users cannot fix.
    with suppress_mujoco_warnings():
        source = suite.load(domain, task, task_kwargs={"random": LQR_SEED})
    if domain == "lqr":
        source.physics.model.actuator_ctrllimited[:] = True
        source.physics.model.actuator_ctrlrange[:] = -LQR_FORCE, LQR_FORCE
    return source
