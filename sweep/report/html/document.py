"""Writes a page as a single file, with embedded scripts, that opens offline."""

import importlib.util
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from sweep.errors import SweepError
from sweep.model import units
from sweep.report import describe
from sweep.results.files import atomic_write

_ASSETS = Path(__file__).parent
# Where a long word may break: before a label's long value, and between the extents of a shape.
BREAKS = re.compile(r"(?<==)(?=\S{12})|(?<=\dx)(?=\d)")


def write_document(path: Path, template: str, variables: Mapping[str, Any]) -> None:
    """Render a template of this folder, and write it with the scripts and the style sheet that it names."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "clip": units.shorten,
        "pieces": BREAKS.split,
        "count": units.count,
        "affected_points": describe.affected_points,
    }
    page = templates.get_template(template).render(
        variables, asset=lambda name: (_ASSETS / name).read_text("utf-8")
    )
    # plotly.js is inserted as bytes, since passing its megabytes through the template would double a small page's time.
    start, opening, end = page.encode(errors="replace").partition(b'<script id="plotly">')
    with atomic_write(path) as file:
        file.writelines([start, opening, read_plotly_js(), end])


def read_plotly_js() -> bytes:
    """Read plotly.js without importing its package, which is slow."""
    spec = importlib.util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise SweepError("the report needs Plotly, which is not installed; run pip install plotly")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_bytes()


def script_json(value: Any) -> str:
    """Encode a value as JSON without a `<`, so that no text can close the script element that holds it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
