"""Pages as HTML. Jinja escapes every value, and no template marks one of the user's as safe."""

import base64
import hashlib
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fedsentry.report.blocks import Page

_HERE = Path(__file__).parent
STYLE = _HERE / "static" / "style.css"
SCRIPTS = (_HERE / "vendor" / "echarts.min.js", _HERE / "static" / "charts.js")
# ECharts styles its tooltips inline. Nothing may be loaded from anywhere.
POLICY = "default-src 'none'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'"


def templates(*more: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader([_HERE / "templates", *more]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def standalone(page: Page) -> bytes:
    """One file that needs no other."""
    scripts = [path.read_text("utf-8") for path in SCRIPTS]
    hashes = (base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts)
    policy = f"{POLICY}; script-src " + " ".join(f"'sha256-{each}'" for each in hashes)
    template = templates().get_template("report.html")
    return encoded(template.render(page=page, policy=policy, style=STYLE.read_text("utf-8"), scripts=scripts))


def encoded(html: str) -> bytes:
    # A folder's name need not be valid UTF-8.
    return html.encode(errors="replace")
