"""A report as one page, which holds its figures and loads nothing."""

import base64
import io
from collections.abc import Iterable
from importlib.resources import files

from jinja2 import Environment

from capsbench.outputs import signature
from capsbench.reporting.document import Block, Bold, Picture
from capsbench.reporting.figures.style import save_figure


def _source(picture: Picture) -> str:
    file = io.BytesIO()
    save_figure(picture.draw(), file, "svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def render(blocks: Iterable[Block]) -> str:
    template = (files(__package__) / "page.html.jinja").read_text(encoding="utf-8")
    page = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(template)
    return page.render(
        blocks=[(type(block).__name__, block) for block in blocks],
        source=_source,
        is_bold=lambda text: isinstance(text, Bold),
        signature=signature("report"),
    )
