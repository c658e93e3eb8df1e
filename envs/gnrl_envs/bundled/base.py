"""The base class of the envs whose MJCF file is in this package."""

from importlib.resources import files
from typing import ClassVar, override

import mujoco

from gnrl.task import Params, Task
from gnrl_envs.base import RobotEnv
from gnrl_envs.tasks.spec import TaskSpec

PHYSICS_STEPS = 5
"""Physics steps in one control step. The files have a timestep of 5 ms, so a control step is 25 ms."""
EPISODE_STEPS = 200
"""Control steps in an episode. Each has a reward in [0, 1]."""


class BundledEnv(RobotEnv):
    """The env of a bundled robot. A subclass sets the class attributes and defines `start_episode`.

    Args:
        seed: The seed of the initial states.
        repeat: The control steps for which `step` holds an action.
    """

    task_name: ClassVar[str]
    """The name that `make` takes, which is also the robot's."""
    file_name: ClassVar[str]
    """The MJCF file in this package."""
    task_spec: ClassVar[TaskSpec]
    """The rewards and the recommended planner settings."""

    def __init__(self, seed: int | None, repeat: int) -> None:
        self.model = self.get_spec().compile()
        self.data = mujoco.MjData(self.model)
        super().__init__(
            self.task_name, substeps=PHYSICS_STEPS, episode_steps=EPISODE_STEPS, seed=seed, repeat=repeat
        )

    @override
    def get_spec(self) -> mujoco.MjSpec:
        return mujoco.MjSpec.from_string(files().joinpath(self.file_name).read_text(encoding="utf-8"))

    @override
    def make_task(self, params: Params) -> Task:
        return self.task_spec.bind(self.task_name, self.robot, params)
