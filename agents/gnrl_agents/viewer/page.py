"""The base class of the viewer's pages: playback controls, pacing, and the queue of GUI events."""

import time
from collections.abc import Callable, Coroutine
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import viser

SPEEDS = {"0.1x": 0.1, "0.25x": 0.25, "0.5x": 0.5, "1x": 1.0, "2x": 2.0, "4x": 4.0}
"""The playback speeds, as simulated seconds per second."""
POLL_SECONDS = 0.1
"""The longest wait between two checks for a new client or the stop event."""
FRAME_SECONDS = 0.03
"""The shortest interval between two frames during playback."""


class Page:
    """A page with playback controls. A subclass implements `get_step_seconds`, `step`, `reset` and `draw`.

    viser calls back on its own threads. `make_callback` queues those events for the thread that calls `run`,
    so that only this thread uses the env and the model. Users' text is shown only in labels and inputs,
    which viser renders as text, and never as Markdown or HTML.

    Args:
        server: The viser server.
        title: The label of the panel.
        is_following: Whether the camera follows the robot at first.
    """

    def __init__(self, server: viser.ViserServer, title: str, is_following: bool) -> None:
        self.server = server
        self._events: SimpleQueue[Callable[[], object]] = SimpleQueue()
        gui = server.gui
        gui.set_panel_label(title)
        self.paused = gui.add_checkbox("Pause", False)
        buttons = gui.add_button_group("Playback", ("Step", "Reset"))
        buttons.on_click(self.make_callback(self._handle_playback_button))
        self._speed = gui.add_dropdown("Speed", tuple(SPEEDS), initial_value="1x")
        with gui.add_folder("Display", order=1e6):
            self.follow = gui.add_checkbox("Follow robot", is_following)
            self.show_prediction = gui.add_checkbox("Prediction", True)
        for checkbox in (self.paused, self.follow, self.show_prediction):
            checkbox.on_update(self.make_callback(lambda _: None))

    def get_step_seconds(self) -> float:
        """Return the simulated duration of one `step`."""
        raise NotImplementedError

    def step(self) -> None:
        """Advance by one step."""
        raise NotImplementedError

    def reset(self) -> None:
        """Go to the start of an episode."""
        raise NotImplementedError

    def draw(self) -> None:
        """Send the current state to the clients."""
        raise NotImplementedError

    def add_readout(self, label: str) -> viser.GuiTextHandle:
        """Add a read-only text field."""
        return self.server.gui.add_text(label, "", disabled=True)

    def make_callback(self, handler: Callable[[Any], object]) -> Callable[[Any], Coroutine[Any, Any, None]]:
        """Return a viser callback that queues `handler` with the widget's value. A redraw follows it."""

        # viser runs coroutines in the order of the events, and plain functions in a thread pool.
        async def queue_event(event: viser.GuiEvent) -> None:
            # An assignment by the server also triggers callbacks.
            if event.client_id is not None:
                self.queue_call(partial(handler, event.target.value))

        return queue_event

    def queue_call(self, function: Callable[[], object]) -> None:
        """Make `run` call `function` before the next step. Any thread may call this."""
        self._events.put(function)

    def run(self, stop: Event) -> None:
        """Play until `stop` is set. Playback waits while no browser is connected."""
        self.draw()
        step_time = time.monotonic()
        frame_time = step_time
        while not stop.is_set():
            wait_seconds = step_time - time.monotonic() if self._is_playing() else POLL_SECONDS
            needs_redraw = self._handle_events(min(max(wait_seconds, 0), POLL_SECONDS))
            now = time.monotonic()
            is_playing = self._is_playing()
            if is_playing and now >= step_time:
                # A step that overruns its period slows playback, and later steps do not catch up.
                period = self.get_step_seconds() / SPEEDS[self._speed.value]
                step_time = max(step_time, now - period) + period
                self.step()
                needs_redraw = now >= frame_time
            elif is_playing:
                needs_redraw = False
            if needs_redraw:
                frame_time = now + FRAME_SECONDS
                self.draw()

    def _is_playing(self) -> bool:
        return not self.paused.value and bool(self.server.get_clients())

    def _handle_events(self, timeout: float) -> bool:
        """Run the queued calls, after waiting up to `timeout` seconds for one. Return whether any ran."""
        try:
            function = self._events.get(timeout=timeout)
        except Empty:
            return False
        function()
        for _ in range(self._events.qsize()):
            self._events.get()()
        return True

    def _handle_playback_button(self, label: str) -> None:
        if label == "Reset":
            self.reset()
        else:
            self.paused.value = True
            self.step()
