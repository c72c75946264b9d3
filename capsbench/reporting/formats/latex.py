"""A report as a LaTeX document whose tables can be pasted into a paper."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from capsbench.outputs import signature
from capsbench.reporting import document as doc

PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\usepackage[margin=2cm]{geometry}
\usepackage{array,booktabs,float,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\setlength{\belowcaptionskip}{1ex}
\raggedright
\begin{document}"""
MOST_LINES_ON_A_PAGE, MOST_COLUMNS = 40, 7
WIDEST_NAME, LONGEST_WORD, LETTERS_IN_A_CM = 24, 18, 7.5

_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # After a row's end or \item, LaTeX would read these as options.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "²": r"\textsuperscript{2}",
    "³": r"\textsuperscript{3}",
}
# The accents that pdfLaTeX's fonts can set on a Latin letter.
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]|[ßæÆøØłŁœŒµ°]")


def _character(character: str) -> str:
    if character in _SIGNS:
        return _SIGNS[character]
    if " " <= character <= "~" or (
        character <= "ž" and _ACCENTED.fullmatch(unicodedata.normalize("NFD", character))
    ):
        return character
    name = unicodedata.name(character, "").lower()
    if greek := re.fullmatch("greek small letter (?!omicron)([a-z]+)", name):
        return f"$\\{greek[1].replace('lamda', 'lambda')}$" if character <= "ω" else "?"
    return f"U+{ord(character):04X}"


def _escaped(text: str) -> str:
    return "".join(map(_character, text)).replace("--", "-{}-").replace(",,", ",{},")


def render(blocks: Iterable[doc.Block], figures: str) -> str:
    """`figures` is the folder that holds the pictures' files, as this file reaches it."""
    parts = ("\n".join(_lines(block, figures)) for block in blocks)
    return "\n\n".join(
        [f"% {signature('report')}\n{PREAMBLE}", *filter(None, parts), "\\end{document}\n"]
    )


def fragment(tables: Iterable[doc.Table]) -> str:
    """For \\input in a document that loads array, booktabs and graphicx."""
    parts = ("\n".join(_table(table)) for table in tables)
    return "\n".join(
        [f"% {signature('report')}. It needs array, booktabs and graphicx.", *parts, ""]
    )


def _lines(block: doc.Block, figures: str) -> Iterator[str]:
    match block:
        case doc.Heading(text, level):
            yield f"\\{'sub' * (level - 1)}section*{{{_escaped(text)}}}"
        case doc.Paragraph(text):
            yield _escaped(text)
        case doc.Command(text):
            yield f"\\texttt{{{_escaped(text)}}}"
        case doc.Bullets(items) if items:
            yield r"\begin{itemize}"
            yield from (f"\\item {_escaped(item)}" for item in items)
            yield r"\end{itemize}"
        case doc.Picture(name, caption):
            size = r"width=\linewidth,height=0.8\textheight,keepaspectratio"
            yield from (r"\begin{figure}[H]", r"\centering")
            yield f"\\includegraphics[{size}]{{\\detokenize{{{figures}/{name}.pdf}}}}"
            yield from (f"\\caption{{{_escaped(caption)}}}", r"\end{figure}")
        case doc.Table():
            yield from _table(block)
            yield f"{{\\small {_escaped(block.note)}}}" if block.note else ""


def _table(table: doc.Table) -> Iterator[str]:
    """A table with a label is for a paper, where it floats and explains itself."""
    has_bold = any(isinstance(text, doc.Bold) for row in table.rows for text in row.texts)
    bold = " Bold marks the best mean." if table.label and has_bold else ""
    caption = f"\\caption{{{_escaped(table.caption)}{bold}}}"
    if table.label:
        caption += f"\\label{{{table.label}}}"
    pieces = _pieces(table) if table.label else [table]
    if sum(map(_line_count, pieces)) <= MOST_LINES_ON_A_PAGE:
        yield from _float(pieces, caption)
        return
    for page in (page for piece in pieces for page in _pages(piece)):
        yield from _float([page], caption)
        caption = r"\tablename~\thetable, continued"


def _float(tables: list[doc.Table], caption: str) -> Iterator[str]:
    place = "tbp" if tables[0].label else "H"
    yield from (f"\\begin{{table}}[{place}]", r"\centering\small", caption)
    for table in tables:
        yield r"\par\medskip"
        # It shrinks to the line if it is wider.
        yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        yield f"\\begin{{tabular}}{{{_columns(table)}}}"
        yield from (*_head(table), *_body(table), r"\end{tabular}}")
    yield r"\end{table}"


def _line_count(table: doc.Table) -> int:
    """Of its body, with its folded names."""
    widest = _widest_name(table)
    lines = sum(math.ceil(max(1, *map(len, row.texts)) / widest) for row in table.rows)
    return lines + sum(map(bool, table.groups))


def _pages(table: doc.Table) -> list[doc.Table]:
    """A long table as several that each fit on a page."""
    pages = [table._replace(rows=[])]
    for row in table.rows:
        if _line_count(pages[-1]) >= MOST_LINES_ON_A_PAGE:
            pages.append(table._replace(rows=[]))
        pages[-1].rows.append(row)
    return pages


def _pieces(table: doc.Table) -> list[doc.Table]:
    """A wide table as several below each other, so that its print stays legible."""
    pieces: list[list[int]] = [[]]
    for columns in _column_groups(list(range(1, len(table.header))), table.above):
        if len(pieces[-1]) + len(columns) > MOST_COLUMNS:
            pieces.append([])
        pieces[-1] += columns
    return [table.select([0, *columns]) for columns in pieces]


def _column_groups(columns: list[int], headings: Sequence[list[str]]) -> Iterator[list[int]]:
    """Columns under one heading stay together, unless they are too many for a piece."""
    if len(columns) <= MOST_COLUMNS:
        yield columns
    elif headings:
        for _, group in groupby(columns, lambda column: headings[0][column]):
            yield from _column_groups(list(group), headings[1:])
    else:
        yield from ([column] for column in columns)


def _widest_name(table: doc.Table) -> int:
    """In characters. A longer one is folded."""
    return WIDEST_NAME if len(table.header) > 4 or table.label else 2 * WIDEST_NAME


def _columns(table: doc.Table) -> str:
    widest = _widest_name(table)
    folded = rf">{{\raggedright\arraybackslash}}p{{{widest / LETTERS_IN_A_CM:.1f}cm}}"
    columns = zip(table.align, table.header, *(row.texts for row in table.rows), strict=True)
    return "".join(folded if max(map(len, texts)) > widest else side for side, *texts in columns)


def _head(table: doc.Table) -> Iterator[str]:
    yield r"\toprule"
    for depth in range(len(table.above)):
        cells, rules, start = [], "", 1
        for path, columns in groupby(zip(*table.above[: depth + 1], strict=True)):
            count = len(list(columns))
            cells.append(f"\\multicolumn{{{count}}}{{c}}{{{_escaped(path[-1])}}}")
            if path[-1]:
                rules += f"\\cmidrule(lr){{{start}-{start + count - 1}}}"
            start += count
        yield " & ".join(cells) + rf" \\ {rules}"
    yield " & ".join(map(_escaped, table.header)) + r" \\"
    yield r"\midrule"


def _body(table: doc.Table) -> Iterator[str]:
    for number, (heading, rows) in enumerate(table.groups.items()):
        if number:
            yield r"\addlinespace"
        if heading:
            kind = "l" if len(heading) < 80 else r"p{0.8\linewidth}"
            text = f"\\emph{{{_escaped(heading)}}}"
            yield rf"\multicolumn{{{len(table.align)}}}{{{kind}}}{{{text}}} \\"
        yield from (" & ".join(map(_cell, row.texts, table.align)) + r" \\" for row in rows)
    yield r"\bottomrule"


def _breakable(word: str) -> str:
    """A word that is wider than its column would print over the next one."""
    if len(word) <= LONGEST_WORD:
        return _escaped(word)
    parts = re.findall(r"[^_]{1,12}_?|_", word)
    return r"\allowbreak{}".join(map(_escaped, parts))


def _cell(text: str, side: str) -> str:
    if side == "l":
        return " ".join(map(_breakable, text.split(" ")))
    number = text.rstrip("*=?!")
    cell = re.sub(r"-(?=\d)", "$-$", _escaped(number))
    if marks := text.removeprefix(number):
        # They hang to the right, so that the digits stay in line.
        cell += f"\\rlap{{$^{{{marks}}}$}}"
    return f"\\textbf{{{cell}}}" if isinstance(text, doc.Bold) else cell
