"""Context managers that suppress the warnings and import side effects of MuJoCo and dm_control."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco


@contextmanager
def suppress_display_probe() -> Iterator[None]:
    """Stop the import of dm_control from probing for a display on a headless machine.

    The probe prints a warning, and can crash where OpenGL is missing. A backend chosen through MUJOCO_GL is
    respected, and the variable is restored afterward.
    """
    if sys.platform != "linux" or {"MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        yield
        return
    os.environ["MUJOCO_GL"] = "disable"
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]


@contextmanager
def suppress_logging_setup() -> Iterator[None]:
    """Stop the import of dm_control from configuring the root logger, which disables `basicConfig`."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


@contextmanager
def suppress_mujoco_warnings() -> Iterator[None]:
    """Discard MuJoCo's warnings, which it would otherwise print and write to a log file."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
