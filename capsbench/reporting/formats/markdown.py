"""A report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote

from capsbench.outputs import signature
from capsbench.reporting import document as doc

# Markup, and what would begin a list, a link or an emoji.
_ACTIVE = re.compile(r"[\\`*_\[\]|#~$@]|:(?=\S)|^[-+=]|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


@lru_cache
def _escaped(text: str) -> str:
    text = _ACTIVE.sub(lambda found: f"\\{found[0]}", doc.printable(text))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text).translate(_ENTITIES)


def render(blocks: Iterable[doc.Block], figures: str) -> str:
    """`figures` is the folder that holds the pictures' files, as this file reaches it."""
    parts = (_block(block, figures) for block in blocks)
    return "\n\n".join([f"<!-- {signature('report')} -->", *parts]) + "\n"


def _code(lines: list[str]) -> str:
    lines = list(map(doc.printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", "".join(lines)))])
    return "\n".join([fence, *lines, fence])


def _block(block: doc.Block, figures: str) -> str:
    match block:
        case doc.Heading(text, level):
            return f"{'#' * level} {_escaped(text)}"
        case doc.Paragraph(text):
            return _escaped(text)
        case doc.Bullets(items):
            return "\n".join(f"- {_escaped(item)}" for item in items)
        case doc.Command(text):
            return _code([text])
        case doc.Plot(title, drawing, legend):
            return f"**{_escaped(title)}**\n\n{_code(drawing)}\n\n{_escaped(legend)}"
        case doc.Picture(name, caption):
            return f"![{name}]({quote(f'{figures}/{name}.png')})\n\n{_escaped(caption)}"
        case doc.Table():
            return _table(block)


def _cell(text: str, side: str) -> str:
    escaped = _escaped(text) if side == "l" else text.replace("*", "\\*")
    return f"**{escaped}**" if isinstance(text, doc.Bold) else escaped


def _table(table: doc.Table) -> str:
    """Markdown has no spanning rows, so the groups' headings get a column."""
    rules = [":--" if side == "l" else "--:" for side in table.align]
    rows = [["setting", *map(_escaped, table.flat_header)], [":--", *rules]]
    for heading, group in table.groups.items():
        for index, row in enumerate(group):
            rows.append(["" if index else _escaped(heading), *map(_cell, row.texts, table.align)])
    if not any(table.groups):
        rows = [row[1:] for row in rows]
    lines = [f"**{_escaped(table.caption)}**", "", *(f"| {' | '.join(row)} |" for row in rows)]
    if table.note:
        lines += ["", _escaped(table.note)]
    return "\n".join(lines)
