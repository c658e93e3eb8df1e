"""A slider for each element of the reward's parameters."""

import math
from functools import partial

import numpy as np
import viser

from gnrl_agents.viewer.control_loop import ControlLoop
from gnrl_agents.viewer.page import Page
from gnrl_agents.viewer.scene import POINT_PARAM_NAMES

MAX_EXPANDED_SIZE = 4
"""A parameter with more elements has its sliders in a collapsed group."""
MAX_PARAM_SIZE = 100
"""A parameter with more elements gets no sliders."""


class ParamSliders:
    """Adds the sliders of `loop`'s parameters to `page`. The elements of a parameter share one range."""

    def __init__(self, page: Page, loop: ControlLoop) -> None:
        self._loop = loop
        self._sliders: dict[tuple[str, tuple[int, ...]], viser.GuiSliderHandle[float]] = {}
        params = {name: values for name, values in loop.get_params().items() if values.size <= MAX_PARAM_SIZE}
        if not params:
            return
        gui = page.server.gui
        with gui.add_folder("Reward parameters"):
            for name, values in params.items():
                if values.size > MAX_EXPANDED_SIZE:
                    with gui.add_folder(name, expand_by_default=False):
                        self._add_sliders(page, name, values)
                else:
                    self._add_sliders(page, name, values)
            gui.add_button("Restore").on_click(page.make_callback(lambda _: loop.restore_params()))

    def draw(self) -> None:
        """Move the sliders of the parameters that the env sets, and extend their ranges as needed."""
        params = self._loop.get_params()
        for (name, index), slider in self._sliders.items():
            value = float(params[name][index])
            if name not in self._loop.env.param_overrides and slider.value != value:
                if not slider.min <= value <= slider.max:
                    low, high = self._compute_range(name, params[name])
                    slider.min = min(slider.min, low)
                    slider.max = max(slider.max, high)
                slider.value = value

    def _add_sliders(self, page: Page, name: str, values: np.ndarray) -> None:
        low, high = self._compute_range(name, values)
        step = 10.0 ** (math.floor(math.log10(high)) - 2)
        for index in np.ndindex(values.shape):
            label = name if values.size == 1 else f"{name}{list(index)}"
            slider = page.server.gui.add_slider(label, low, high, step, float(values[index]))
            slider.on_update(page.make_callback(partial(self._loop.set_param, name, index)))
            self._sliders[name, index] = slider

    def _compute_range(self, name: str, values: np.ndarray) -> tuple[float, float]:
        """Return about twice the largest magnitude in `values`, and at least the scene's size for a point."""
        statistics = self._loop.env.model.stat
        min_bound = np.abs(statistics.center).max() + statistics.extent if name in POINT_PARAM_NAMES else 0.0
        high = float(f"{max(2 * np.abs(values).max(), min_bound):.2g}") or 1.0
        # A positive scalar is usually a weight or a radius.
        is_positive_scalar = values.size == 1 and values.item() > 0
        return (0.0 if is_positive_scalar else -high), high
