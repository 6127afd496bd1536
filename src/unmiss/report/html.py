"""A page as HTML that needs no other file, no network and no script."""

import io
import re
import warnings
from functools import cache
from threading import Lock

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
lazy from matplotlib import style

from unmiss.report.maps import GapMap, HeatMap
from unmiss.report.page import Figure, Listing, Page, Plot
from unmiss.report.wording import printable

# Text stays text, so that the browser's fonts show every script. The salt makes equal reports equal files.
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "unmiss"}
# What a file needs but a page must not have: repeated ids, a style for every element, and namespaces' addresses.
_FILE_PARTS = re.compile(r'(?<=<g) id="[^"]*"|<style.*?</style>|<svg [^>]*?(viewBox="[^"]*")[^>]*>', re.DOTALL)
_DRAWING = Lock()  # Matplotlib's settings are global.


def render(page: Page, *, fragment: bool = False) -> str:
    """A whole document, or a fragment for a notebook."""
    return _environment().get_template("report.html" if fragment else "document.html").render(page=page)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("unmiss.report"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = _svg
    for name, kind in {"listing": Listing, "figure": Figure, "gap_map": GapMap, "heat_map": HeatMap}.items():
        environment.tests[name] = lambda part, kind=kind: isinstance(part, kind)
    return environment


def _svg(plot: Plot) -> Markup:
    """A plot as an inline image. Matplotlib escapes the text in it."""
    drawing = io.StringIO()
    with _DRAWING, style.context(["default", _SVG_SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = plot.draw()
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    inches = figure.get_figwidth()
    opening = Markup('<svg {} role="img" aria-label="{}" style="min-width: {:.0f}px; max-width: {:.0f}px">')

    def replacement(found: re.Match[str]) -> str:
        return str(opening.format(Markup(found[1]), plot.caption, 70 * inches, 100 * inches)) if found[1] else ""

    text = drawing.getvalue()
    return Markup(_FILE_PARTS.sub(replacement, text[text.index("<svg") :]))
