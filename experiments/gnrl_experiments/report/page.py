"""Rendering of the report's HTML template and images."""

import base64
import json
import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from gnrl import plot
from gnrl.files import write_text
from gnrl.training.evaluation import HORIZONS
from gnrl_experiments.report.content import ReportContent

MEDIA_TYPES = {".gif": "image/gif", ".svg": "image/svg+xml"}
"""The MIME type of each image file suffix."""


def write_report(path: str | Path, content: ReportContent, gif: Path | None = None) -> None:
    """Write the report as one HTML file with embedded images. Sections without data are omitted.

    Args:
        path: The HTML file.
        content: The data to show.
        gif: If given, the episode's animation is also saved as this file.
    """
    max_horizon = max((len(errors.relative) for errors in content.errors.values()), default=0)
    page = render_template(
        "page.html.jinja",
        content=content,
        images=render_images(content, gif),
        horizons=[steps for steps in HORIZONS if steps <= max_horizon],
        config=json.dumps(dict(content.config), indent=2, default=str, ensure_ascii=False),
    )
    write_text(Path(path), page)


def render_template(name: str, **variables: Any) -> str:
    """Return the HTML of the template `name` in this package."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gnrl_experiments.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = format_number
    return environment.get_template(name).render(**variables)


def render_images(content: ReportContent, gif_path: Path | None) -> dict[str, str]:
    """Return the report's figures and animations as data URIs, by their names in the template."""
    robot = content.robot
    dt = content.dt
    figures = {"graph": plot.robot_graph(robot)}
    if np.size(content.times):
        figures["returns"] = plot.return_curves(
            content.times, content.predicted_returns, content.actual_returns
        )
    if content.curve:
        figures["learning"] = plot.learning_curves(
            content.curve, content.summary.get("reference_returns"), content.published_curves
        )
    if content.histories:
        figures["losses"] = plot.loss_curves(content.histories)
    if content.errors:
        figures["errors"] = plot.error_curves(content.errors)
    if content.relations is not None and len(content.relations.pairs):
        figures["relations"] = plot.relations(content.relations)
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        episode_path = gif_path or directory / "episode.gif"
        plot.animate(robot, {content.task: content.episode}, dt, content.params, path=episode_path)
        motions = {"true": content.true_motion, "predicted": content.predicted_motion}
        plot.animate(robot, motions, dt, content.motion_params, path=directory / "prediction.gif")
        paths = {path.stem: path for path in directory.iterdir()} | {"episode": episode_path}
        return encode_figures(figures) | {name: make_data_uri(path) for name, path in paths.items()}


def encode_figures(figures: dict[str, Figure]) -> dict[str, str]:
    """Return `figures` as SVG data URIs."""
    with TemporaryDirectory() as directory:
        paths = {name: Path(directory, f"{name}.svg") for name in figures}
        for name, figure in figures.items():
            plot.save(figure, paths[name])
        return {name: make_data_uri(path) for name, path in paths.items()}


def make_data_uri(path: Path) -> str:
    """Return a GIF or SVG file as a base64 data URI."""
    return f"data:{MEDIA_TYPES[path.suffix]};base64,{base64.b64encode(path.read_bytes()).decode()}"


def format_number(value: float) -> str:
    """Return `value` with three significant digits, or as an integer from 100 to 1e7, or `diverged`."""
    if not math.isfinite(value):
        return "diverged"
    if value == 0:
        return "0"
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e7 else f"{value:#.3g}"
