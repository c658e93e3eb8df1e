"""The controls that push and drag the robot's bodies."""

from functools import partial

import numpy as np
import viser

from gnrl_agents.viewer.control_loop import ControlLoop
from gnrl_agents.viewer.page import Page
from gnrl_agents.viewer.scene import Scene

DIRECTIONS = {"-X": (-1, 0, 0), "+X": (1, 0, 0), "-Y": (0, -1, 0), "+Y": (0, 1, 0), "+Z": (0, 0, 1)}
"""The world direction of each push button."""
MAX_DRAG_ACCELERATION = 30.0
"""The force per effective mass in m/s², with the pointer at least one robot size from the dragged point."""
ARROW_LENGTH = 0.4
"""The length of a force arrow, in units of the robot's size."""


class ForceControls:
    """Adds push buttons to `page`, and pulls a dragged body towards the pointer with a spring.

    Args:
        page: The page to add the controls to.
        loop: The loop that applies the forces.
        bodies: The MuJoCo indices of the bodies that can be pushed.
    """

    def __init__(self, page: Page, loop: ControlLoop, bodies: list[int]) -> None:
        self._page = page
        self._loop = loop
        self._bodies = {f"{body}: {loop.env.model.body(body).name or 'unnamed'}": body for body in bodies}
        self._pointers: dict[int, np.ndarray] = {}
        self._drag_starts: dict[int, np.ndarray] = {}
        self._local_points: dict[int, np.ndarray] = {}
        gui = page.server.gui
        with gui.add_folder("Push (or drag a body)"):
            self._body = gui.add_dropdown("Body", tuple(self._bodies))
            self._strength = gui.add_slider("Strength (m/s)", 0.0, 5.0, 0.1, 1.0)
            gui.add_button_group("Direction", tuple(DIRECTIONS)).on_click(page.make_callback(self._push_body))

    def enable_dragging(self, body: int, mesh: viser.GlbHandle) -> None:
        """Make a drag on `mesh` pull the body with the MuJoCo index `body`."""

        async def queue_drag(event: viser.SceneNodeDragEvent) -> None:
            self._page.queue_call(partial(self._handle_drag, body, event))

        mesh.on_drag(queue_drag)

    def update_forces(self, scene: Scene) -> None:
        """Set the forces of the dragged bodies for the poses in `scene`, and draw all forces."""
        loop = self._loop
        loop.held_forces = {}
        for body, pointer in self._pointers.items():
            rotation = scene.poses[body, :, :3]
            position = scene.poses[body, :, 3] + scene.offset
            if body not in self._local_points:
                self._local_points[body] = rotation.T @ (self._drag_starts[body] - position)
            stretch = (pointer - position - rotation @ self._local_points[body]) / scene.size
            acceleration = MAX_DRAG_ACCELERATION * stretch / max(np.linalg.norm(stretch), 1.0)
            loop.held_forces[body] = loop.get_effective_mass(body) * acceleration
        arrows = []
        for body, force in loop.get_forces():
            if force.any():
                center = scene.poses[body] @ [*loop.env.model.body_ipos[body], 1]
                arrows.append((center, center + ARROW_LENGTH * scene.size * force / np.linalg.norm(force)))
        scene.draw_arrows(arrows)

    def _push_body(self, direction: str) -> None:
        velocity_change = self._strength.value * np.array(DIRECTIONS[direction], float)
        self._loop.push_body(self._bodies[self._body.value], velocity_change)

    def _handle_drag(self, body: int, event: viser.SceneNodeDragEvent) -> None:
        if event.phase == "end":
            self._pointers.pop(body, None)
            self._local_points.pop(body, None)
        else:
            self._drag_starts[body] = np.array(event.start_position)
            self._pointers[body] = np.array(event.end_position)
