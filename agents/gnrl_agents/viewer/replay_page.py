"""The page that plays recorded episodes over a model's prediction."""

import math
from functools import lru_cache
from typing import override

import viser

from gnrl_agents.viewer.episode_replay import EpisodeReplay
from gnrl_agents.viewer.geometry import Geometry
from gnrl_agents.viewer.page import Page
from gnrl_agents.viewer.scene import Scene

DEFAULT_HORIZON = 20
"""The model steps after which the prediction restarts from the recorded state."""
MAX_HORIZON = 1000
"""The upper bound of the horizon slider, in model steps."""


class ReplayPage(Page):
    """Plays the episodes of `replay` in order on `server`, and draws them with `geometry`."""

    def __init__(self, server: viser.ViserServer, replay: EpisodeReplay, geometry: Geometry) -> None:
        group = replay.episodes[0][0]
        super().__init__(server, group.task, geometry.is_mobile)
        self._replay = replay
        self._predict_segment = lru_cache(maxsize=1)(replay.predict_segment)
        self._episode = 0
        self._step_index = 0
        gui = server.gui
        episode_count = len(replay.episodes)
        max_horizon = min(max(map(replay.get_step_count, range(episode_count))), MAX_HORIZON)
        self._episode_slider = gui.add_slider(
            "Episode", 0, episode_count - 1, 1, 0, visible=episode_count > 1
        )
        self._step_slider = gui.add_slider("Step", 0, replay.get_step_count(0), 1, 0)
        self._horizon = gui.add_slider(
            "Horizon (steps)", 1, max_horizon, 1, min(DEFAULT_HORIZON, max_horizon)
        )
        self._episode_slider.on_update(self.make_callback(self._select_episode))
        self._step_slider.on_update(self.make_callback(self._select_step))
        self._horizon.on_update(self.make_callback(lambda _: None))
        self._prediction_age = self.add_readout("Predicted for")
        self._position_error = self.add_readout("Position error")
        # The default robot of an imported log has no frames, and its lengths are arbitrary.
        self._position_error.visible = bool(group.robot.topology.frames)
        self._angle_error = self.add_readout("Angle error")
        self._scene = Scene(server, geometry, group.qpos[0].astype(float))

    @override
    def get_step_seconds(self) -> float:
        return self._replay.episodes[self._episode][0].dt

    @override
    def step(self) -> None:
        if self._step_index < self._replay.get_step_count(self._episode):
            self._step_index += 1
        else:
            self._select_episode((self._episode + 1) % len(self._replay.episodes))

    @override
    def reset(self) -> None:
        self._step_index = 0

    @override
    def draw(self) -> None:
        horizon = max(int(self._horizon.value), 1)
        start_step = max(self._step_index - 1, 0) // horizon * horizon
        segment = self._predict_segment(self._episode, start_step, horizon)
        index = self._step_index - start_step
        with self.server.atomic():
            self._scene.draw_robot(segment.recorded_qpos[index], self.follow.value)
            self._scene.draw_prediction(segment.predicted_qpos if self.show_prediction.value else None, index)
            self._scene.draw_targets(self._replay.get_params(self._episode))
            self._episode_slider.value = self._episode
            self._step_slider.max = self._replay.get_step_count(self._episode)
            self._step_slider.value = self._step_index
            self._prediction_age.value = f"{index * self.get_step_seconds():.2f} s"
            self._position_error.value = f"{1000 * segment.position_errors[index]:.1f} mm"
            self._angle_error.value = f"{math.degrees(segment.angle_errors[index]):.2f}°"

    def _select_episode(self, episode: int) -> None:
        self._episode = min(max(int(episode), 0), len(self._replay.episodes) - 1)
        self.reset()

    def _select_step(self, step_index: int) -> None:
        self.paused.value = True
        self._step_index = min(max(int(step_index), 0), self._replay.get_step_count(self._episode))
