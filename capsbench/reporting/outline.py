"""What a report and a plan say, and in which order."""

from collections.abc import Callable, Iterable, Iterator

from capsbench.ivus.paper import paper
from capsbench.metrics.definitions import METRICS
from capsbench.reporting import tables, wording
from capsbench.reporting.analysis import Analysis, Part
from capsbench.reporting.document import Block, Bullets, Command, Heading, Paragraph, Plot, Row
from capsbench.reporting.findings import findings
from capsbench.reporting.notes import notes
from capsbench.reporting.ranking import ranking_tables
from capsbench.reporting.recipes import training_lines
from capsbench.reporting.scarcity import curves, matching_lines
from capsbench.store.plan import Comparison, Plan
from capsbench.store.provenance import code_version

MOST_SUMMARY_ROWS, MOST_SUMMARY_FINDINGS = 20, 8

Illustrator = Callable[[Analysis, int], Iterable[Block]]
"""Gives the figures of the part with that number."""


def plan_blocks(plan: Plan) -> Iterator[Block]:
    yield Heading(wording.study_title(plan), 1)
    yield Paragraph(" ".join(wording.study_lines(plan)))
    yield from (Paragraph(f"{warning}.") for warning in plan.warnings)
    for cell in plan.cells:
        done = sum(trial.finished for trial in cell.trials)
        progress = f"{done:,} of {wording.counted(len(cell.trials), 'trial')} done."
        yield Heading(wording.cell_title(plan, cell))
        design = [*wording.cell_lines(plan, cell), *training_lines(cell)]
        yield Bullets([*design, wording.parameter_line(cell), progress])


def summary_blocks(analysis: Analysis) -> Iterator[Block]:
    """One screen: the lead metric's table, and then the findings."""
    plan, metric, parts = analysis.plan, analysis.metrics[0], analysis.parts
    yield Heading(wording.study_title(plan), 1)
    for means_only in (False, True):
        rows = [
            Row([", ".join(filter(None, [part.name, *row.texts]))]) if len(row.texts) == 1 else row
            for part in parts
            if not METRICS[metric].is_distance or part.unit == parts[0].unit
            for row in tables.score_rows(analysis, part, metric, means_only)
        ]
        if len(rows) <= MOST_SUMMARY_ROWS:
            break
    if rows:
        starts = [n for n, row in enumerate([*rows, Row([""])]) if len(row.texts) == 1]
        kept = rows[: max((n for n in starts if 0 < n <= MOST_SUMMARY_ROWS), default=len(rows))]
        table = tables.score_table(analysis, parts[0]._replace(name=""), metric, kept)
        header = table.header if len(parts) == 1 else ["method", *table.header[1:]]
        yield table._replace(header=header)
        if len(kept) < len(rows):
            yield Paragraph("The table continues in the full report.", quiet=True)
    if lines := findings(analysis):
        more = len(lines[MOST_SUMMARY_FINDINGS:])
        yield Bullets(
            lines[:MOST_SUMMARY_FINDINGS] + [f"The full report has {more} more."] * bool(more)
        )
    yield Bullets(wording.study_lines(plan))


def report_blocks(
    analysis: Analysis, illustrate: Illustrator | None, trials: bool
) -> Iterator[Block]:
    plan = analysis.plan
    yield Heading(wording.study_title(plan), 1)
    if lines := findings(analysis):
        yield Bullets(lines)
    yield Paragraph(" ".join(wording.study_lines(plan)))
    if path := wording.path_lines(plan):
        yield from (
            Heading("The winner of each stage, with its validation Dice in %"),
            Bullets(path),
        )
    for number, part in enumerate(analysis.parts):
        yield Heading(wording.tagged(part.name or "Results", part.tags))
        yield from _part(analysis, part)
        for curve in curves(analysis, part):
            if not illustrate:
                yield Plot(curve, part.titled(f"{curve.heading} by training images, {curve.title}"))
            if matching := list(matching_lines(curve)):
                yield Paragraph(f"On {curve.title}: {' '.join(matching)}")
        yield from illustrate(analysis, number) if illustrate else []
        yield from [tables.trial_table(analysis, part)] if trials else []
    if rankings := list(ranking_tables(analysis)):
        yield Heading("Across datasets")
        yield from rankings
    yield Heading("How to read this")
    yield from (Paragraph(text, quiet=True) for text in _legend(analysis))
    yield from _provenance(plan)


def _part(analysis: Analysis, part: Part) -> Iterator[Block]:
    for table in (tables.score_table(analysis, part, metric) for metric in analysis.metrics):
        yield table if table.rows else Paragraph(f"{table.caption}: no scores for these classes.")
    yield tables.cost_table(analysis, part)
    cells = [analysis.cells[number] for number in part.cells]
    designs = _by_setting(cells, lambda cell: [" ".join(wording.cell_lines(analysis.plan, cell))])
    choices = _by_setting(cells, wording.choice_lines)
    yield Bullets([*notes(analysis, part), *designs, *_by_setting(cells, training_lines), *choices])
    if published := tables.published_table(analysis, part):
        yield published


def _by_setting(cells: list[Comparison], lines_of: Callable[[Comparison], list[str]]) -> list[str]:
    """Each line once, with the settings that it holds for unless it holds for all."""
    settings: dict[str, list[str]] = {}
    for cell in cells:
        for line in lines_of(cell):
            settings.setdefault(line, []).append(cell.setting)
    return [f"{'; '.join(at)}: " * (len(at) < len(cells)) + line for line, at in settings.items()]


def _legend(analysis: Analysis) -> Iterator[str]:
    measures = (METRICS[metric] for metric in analysis.metrics)
    yield " ".join(
        [
            f"Each score is first averaged over the test {analysis.averaged}. The tables show the "
            "mean ± standard deviation of that average over the folds or draws.",
            *(f"{measure.title} is {measure.meaning}." for measure in measures if measure.meaning),
            "'Missed' counts the predictions in which a class is in only one of the predicted "
            "and the true mask. These get the worst score. Training time is for one trial, "
            "without any training that it was fine-tuned from. Inference time is for one frame "
            "or volume. On a CPU, memory includes the loaded libraries.",
        ]
    )
    if any(analysis.baselines):
        margins = analysis.margin_words(analysis.parts[0].unit)
        yield (
            "Each method is compared with the baseline, marked 'base', on the folds that both "
            "finished. The difference is given in points or as a distance, with its 95% "
            "interval. 'Gain' is that difference as a percentage of the baseline's score. For "
            "both, above zero is better. Verdicts and p-values are corrected for the number of "
            "comparisons in their table (Holm's correction), but intervals are not. 'No clear "
            "difference' does not prove that two methods are equal."
        ) + f" 'Equivalent' means that the whole interval is within {margins}." * bool(margins)
    values = (v for c in analysis.cells for m in c.methods.values() for v in m.published or [])
    if numbers := sorted({value.table for value in values}):
        slips = (slip["text"] for slip in paper()["slips"] if set(slip["tables"]) & set(numbers))
        yield (
            f"Published: table{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))} of "
            f"{paper()['citation']}, on the challenge's data after 200 epochs at 256 x 256. "
            f"A difference is shown only for a full run on real data. {' '.join(slips)}"
        ).strip()


def _provenance(plan: Plan) -> Iterator[Block]:
    data = ", ".join(f"{name} {facts.fingerprint}" for name, facts in plan.data.items())
    used = ", ".join(f"{name} {' and '.join(each)}" for name, each in plan.versions.items())
    yield Heading("Where this comes from")
    yield Bullets(
        [
            f"Study: {plan.file} ({plan.digest}), {plan.profile} profile.",
            f"Data fingerprint: {data}.",
            f"Trained with {used or 'nothing yet'}. Reported with capsbench {code_version()}.",
            "The ids of the trials behind each number are in folds.parquet and in the CSV "
            "report. The option --trials lists them too.",
        ]
    )
    yield Command(plan.command)
