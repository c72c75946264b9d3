"""What a report and a plan say, and in which order."""

from collections.abc import Callable, Iterable, Iterator

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.scarcity import curves, matching_lines
from capsbench.reporting.analysis.study import Analysis, Part
from capsbench.reporting.document import Block, Bullets, Command, Heading, Paragraph, Row
from capsbench.reporting.figures.text_plot import text_plot
from capsbench.reporting.grouping import grouped
from capsbench.reporting.tables import results as tables
from capsbench.reporting.tables.cases import agreement_table, worst_table
from capsbench.reporting.tables.ranking import ranking_tables
from capsbench.reporting.tables.tuning import tuning_tables
from capsbench.reporting.text import plan as describe
from capsbench.reporting.text.findings import findings
from capsbench.reporting.text.notes import legend, notes
from capsbench.reporting.wording import cell_title, counted, joined, listed, study_title, tagged
from capsbench.store.plan import Comparison, Plan
from capsbench.store.provenance import code_version

MOST_SUMMARY_ROWS, MOST_SUMMARY_FINDINGS = 20, 8

Illustrator = Callable[[int], Iterable[Block]]
"""Gives the figures of the part with that number."""


def plan_blocks(plan: Plan) -> Iterator[Block]:
    yield Heading(study_title(plan), 1)
    yield Paragraph(" ".join(describe.study_lines(plan)))
    yield from (Paragraph(f"{warning}.") for warning in plan.warnings)
    for cell in plan.cells:
        # A teacher is also listed under each of its students.
        trials = {trial.id for trial in cell.trials}
        done = trials - {trial.id for trial in cell.trials if not trial.finished}
        progress = f"{len(done):,} of {counted(len(trials), 'trial')} done."
        design = [
            *describe.cell_lines(plan, cell),
            *describe.search_lines(cell),
            *describe.chosen_lines(cell),
            *describe.training_lines(cell),
        ]
        yield Heading(cell_title(plan, cell))
        yield Bullets([*design, describe.parameter_line(cell), progress])


def summary_blocks(analysis: Analysis) -> Iterator[Block]:
    """One screen: the first metric's table, and then the findings."""
    yield Heading(study_title(analysis.plan), 1)
    yield from _summary_table(analysis)
    lines = list(findings(analysis))
    if more := lines[MOST_SUMMARY_FINDINGS:]:
        lines[MOST_SUMMARY_FINDINGS:] = [f"The full report has {len(more)} more."]
    if lines:
        yield Bullets(lines)
    yield Bullets(list(describe.study_lines(analysis.plan)))


def _summary_table(analysis: Analysis) -> Iterator[Block]:
    """Every class if that fits, else only their means, else only the first groups of rows."""
    metric, first = analysis.metrics[0], analysis.parts[0]
    parts = [p for p in analysis.parts if p.unit == first.unit or not METRICS[metric].is_distance]
    for means_only in (False, True):
        rows = [
            Row(texts, joined(part.name, group))
            for part in parts
            for texts, group in tables.score_rows(analysis, part, metric, means_only)
        ]
        if len(rows) + len({row.group for row in rows}) <= MOST_SUMMARY_ROWS:
            break
    shown: list[Row] = []
    for headings, group in enumerate(grouped(rows, lambda row: row.group).values(), start=1):
        if headings + len(shown) + len(group) > MOST_SUMMARY_ROWS:
            break
        shown += group
    if rows:
        table = tables.score_table(analysis, first._replace(name=""), metric, shown or rows)
        if len(analysis.parts) > 1:
            table.header[0] = "method"
        yield table
        if len(table.rows) < len(rows):
            yield Paragraph("The table continues in the full report.", quiet=True)


def report_blocks(
    analysis: Analysis, illustrate: Illustrator | None, trials: bool, worst: int = 0
) -> Iterator[Block]:
    plan = analysis.plan
    yield Heading(study_title(plan), 1)
    if lines := list(findings(analysis)):
        yield Bullets(lines)
    yield Paragraph(" ".join(describe.study_lines(plan)))
    if winners := describe.stage_winners(plan):
        yield Heading("The winner of each stage, with its validation Dice in %")
        yield Bullets(winners)
    for number, part in enumerate(analysis.parts):
        yield Heading(tagged(part.name or "Results", part.tags))
        yield from _part_tables(analysis, part)
        if agreement := agreement_table(analysis, part):
            yield agreement
        if worst:
            yield worst_table(analysis, part, worst)
        yield from tuning_tables(analysis, part)
        for curve in curves(analysis, part):
            if not illustrate:
                yield text_plot(part, curve)
            if matching := " ".join(matching_lines(curve)):
                yield Paragraph(f"On {curve.title}: {matching}")
        if illustrate:
            yield from illustrate(number)
        if trials:
            yield tables.trial_table(analysis, part)
    if rankings := list(ranking_tables(analysis)):
        yield Heading("Across datasets")
        yield from rankings
    yield Heading("How to read this")
    yield from (Paragraph(text, quiet=True) for text in legend(analysis))
    yield from _provenance(plan, analysis.results.folds["device"])


def _part_tables(analysis: Analysis, part: Part) -> Iterator[Block]:
    for metric in analysis.metrics:
        rows = list(tables.score_rows(analysis, part, metric))
        table = tables.score_table(analysis, part, metric, rows)
        yield table if rows else Paragraph(f"{table.caption}: no scores for these classes.")
    yield tables.cost_table(analysis, part)
    cells = [analysis.cells[number] for number in part.cells]
    lines = list(notes(analysis, part))
    lines += _by_setting(cells, lambda cell: [" ".join(describe.cell_lines(analysis.plan, cell))])
    lines += _by_setting(cells, describe.training_lines)
    lines += _by_setting(cells, describe.search_lines)
    lines += _by_setting(cells, describe.choice_lines)
    yield Bullets(lines)
    if published := tables.published_table(analysis, part):
        yield published


def _by_setting(
    cells: list[Comparison], lines_of: Callable[[Comparison], Iterable[str]]
) -> Iterator[str]:
    """Each line once, with the settings that it holds for unless it holds for all."""
    settings: dict[str, list[str]] = {}
    for cell in cells:
        for line in lines_of(cell):
            settings.setdefault(line, []).append(cell.setting)
    for line, where in settings.items():
        yield f"{'; '.join(where)}: {line}" if len(where) < len(cells) else line


def _provenance(plan: Plan, devices: Iterable[str]) -> Iterator[Block]:
    data = ", ".join(f"{name} {facts.fingerprint}" for name, facts in plan.data.items())
    used = ", ".join(f"{name} {' and '.join(each)}" for name, each in plan.versions.items())
    yield Heading("Where this comes from")
    yield Bullets(
        [
            f"Study: {plan.file} ({plan.digest}), {plan.profile} profile.",
            f"Data fingerprint: {data}.",
            f"Trained with {used or 'nothing yet'}. Reported with capsbench {code_version()}.",
            f"Devices: {listed(devices) or 'none yet'}.",
            "The ids of the trials behind each number are in folds.parquet and in the CSV "
            "report. The option --trials lists them too.",
        ]
    )
    yield Command(plan.command)
