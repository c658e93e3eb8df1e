"""The page that shows a robot under control."""

from collections import deque
from typing import override

import numpy as np
import viser

from gnrl_agents.viewer.control_loop import ControlLoop
from gnrl_agents.viewer.forces import ForceControls
from gnrl_agents.viewer.geometry import MujocoGeometry
from gnrl_agents.viewer.page import Page
from gnrl_agents.viewer.scene import Scene
from gnrl_agents.viewer.sliders import ParamSliders
from gnrl_envs import PhysicsError

PLOT_STEP_COUNT = 250
"""The number of recent steps in the reward plot."""


class ControlPage(Page):
    """Shows `loop` on `server`. An episode that ends is followed by the next."""

    def __init__(self, server: viser.ViserServer, loop: ControlLoop) -> None:
        geometry = MujocoGeometry(loop.env)
        super().__init__(server, loop.env.task.name, geometry.is_mobile)
        self._loop = loop
        self._status = self.add_readout("Status")
        self._reward = self.add_readout("Reward")
        self._return = self.add_readout("Return")
        self._decision_time = self.add_readout("Decision time")
        self._reward_history: deque[tuple[float, float]] = deque(maxlen=PLOT_STEP_COUNT)
        self._plot = server.gui.add_uplot(
            (np.zeros(1), np.zeros(1)),
            ({"label": "seconds"}, {"label": "reward", "stroke": "#1e82ff", "width": 2}),
            scales={"x": {"time": False}},
            axes=({"size": 25}, {"size": 55}),
            legend={"show": False},
            height=100,
            padding=(10, 15, 0, 0),
        )
        self._sliders = ParamSliders(self, loop)
        self._forces = ForceControls(self, loop, geometry.moving_parts)
        self._scene = Scene(server, geometry, loop.env.data.qpos, self._forces.enable_dragging)
        self._error_message = ""
        # The first decision may build kernels, and the robot is visible meanwhile.
        self._status.value = "Preparing the controller"
        self._scene.draw_robot(loop.env.data.qpos, self.follow.value)

    @override
    def get_step_seconds(self) -> float:
        return self._loop.dt

    @override
    def step(self) -> None:
        loop = self._loop
        if loop.is_done or self._error_message:
            self.reset()
            return
        try:
            loop.step()
        except (PhysicsError, ValueError) as error:
            # A push can make the simulation diverge, and a slider can make the reward infinite.
            self._error_message = f"Press Reset. {error}"
            self.paused.value = True
            self.draw()
        else:
            self._reward_history.append((self._get_episode_seconds(), loop.reward))

    @override
    def reset(self) -> None:
        self._loop.reset()
        self._error_message = ""
        self._reward_history.clear()
        self._scene.update_meshes()

    @override
    def draw(self) -> None:
        if self._error_message:
            self._status.value = self._error_message
            self._status.multiline = True
            return
        loop = self._loop
        loop.decide_action()
        predicted_qpos = loop.predict_qpos() if self.show_prediction.value else None
        with self.server.atomic():
            self._scene.draw_robot(loop.env.data.qpos, self.follow.value)
            self._scene.draw_prediction(predicted_qpos)
            self._scene.draw_targets(loop.get_params())
            self._forces.update_forces(self._scene)
            self._sliders.draw()
            self._draw_readouts()

    def _get_episode_seconds(self) -> float:
        return self._loop.env.elapsed_steps * self._loop.env.step_seconds

    def _draw_readouts(self) -> None:
        loop = self._loop
        self._status.multiline = False
        warning = ", no valid plan" if "invalid" in loop.agent.get_statistics().statuses else ""
        self._status.value = f"t = {self._get_episode_seconds():.2f} s{warning}"
        self._reward.value = f"{loop.reward:.3f}"
        previous_return = f" (last {loop.returns[-1]:.1f})" if loop.returns else ""
        self._return.value = f"{loop.episode_return:.1f}{previous_return}"
        self._decision_time.value = f"{1000 * loop.decision_seconds:.1f} ms of {1000 * loop.dt:g} ms"
        self._plot.data = tuple(np.array(self._reward_history or [(0.0, 0.0)]).T.copy())
