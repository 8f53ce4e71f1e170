"""Rendering report.html. It embeds all of its resources, and the template escapes all text."""

import io
from base64 import b64encode
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from cortex.experiment.scoring import compute_scores, format_scores
from cortex.formatting import format_cell, format_heading, list_columns
from cortex.report.animation import render_animation
from cortex.report.results import Results
from cortex.storage.files import replace_file

_MAX_TABLE_ROWS = 200
_HEADER_KEYS = {
    "steps",
    "modules",
    "actors",
    "nodes",
    "step_seconds",
    "simd",
    "recoveries",
    "digest",
}


def write_report(results: Results) -> Path:
    """Write report.html in the run directory and return its path."""
    summary = results.summary or {}
    header = {key: value for key, value in summary.items() if key in _HEADER_KEYS}
    steps, sheets = render_animation(results)
    tables = {
        "Levels": _build_level_rows(results),
        "Results": summary.get("table", []),
        "Scored episodes": _build_episode_rows(results),
        "Recognition": format_scores(compute_scores(results.directory)),
    }
    for name, phase in list(results.phases.items())[1:]:
        tables[f"Levels in phase {name}"] = _build_level_rows(phase)
        tables[f"Results of phase {name}"] = (phase.summary or {}).get("table", [])
        tables[f"Scored episodes of phase {name}"] = _build_episode_rows(phase)
    html = load_template("page.html").render(
        name=results.directory.resolve().name,
        header=header or {"steps": results.steps, "state": "unfinished"},
        steps=steps,
        sheets=sheets,
        tables={title: rows for title, rows in tables.items() if rows},
        max_rows=_MAX_TABLE_ROWS,
        figures={title: encode_png(figure) for title, figure in results.figures().items()},
    )
    path = results.directory / "report.html"
    replace_file(path, html.encode())
    return path


def load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "data_url": _encode_data_url,
        "cell": format_cell,
        "heading": format_heading,
        "columns": list_columns,
    }
    return environment.from_string((files("cortex.report") / name).read_text("utf-8"))


def _build_level_rows(results: Results) -> list[dict[str, Any]]:
    metrics = results.summary["levels"] if results.summary else {}
    return [
        {"level": level.name, "model": level.model.model_name, "grid": "{}x{}".format(*level.grid)}
        | metrics.get(level.name, {})
        for level in results.network.levels
    ]


def _build_episode_rows(results: Results) -> list[Any]:
    episodes = results.episodes
    return episodes[episodes.verdict != ""].to_dict("records") if "verdict" in episodes else []


def encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()


def _encode_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"
