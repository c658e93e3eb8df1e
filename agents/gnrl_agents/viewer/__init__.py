"""A 3D view in a browser, of a controlled robot or of recorded episodes. It needs the extra `view`."""

from gnrl_agents.viewer.api import replay, view

__all__ = ["replay", "view"]
