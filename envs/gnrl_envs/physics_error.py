"""The exception that a diverging simulation raises.

dm_control's tasks raise its own class, so where dm_control is installed every env raises that one.
"""

try:
    from dm_control.rl.control import PhysicsError
except ModuleNotFoundError:

    class PhysicsError(RuntimeError):  # type: ignore[no-redef]
        """The state of the simulation became invalid."""


__all__ = ["PhysicsError"]
