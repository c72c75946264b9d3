"""Find a dataset's classes among its masks' values, and the masks that do not fit them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from capsbench.data.checks import Surveyed
from capsbench.data.description import FILE_NAME, MOST_CLASSES, Description, colour_names
from capsbench.data.labels.overlaps import which_wins
from capsbench.data.labels.values import COLOUR, MOST_VALUE, listed, value_colours, value_name
from capsbench.data.questions import Problem, Question
from capsbench.data.survey import Survey
from capsbench.errors import InputError, first_few

USUALLY_IGNORED = (255, MOST_VALUE)
# Of a soft edge's pixels, at most this share lies in even 2 x 2 blocks.
SOLID_SHARE = 0.25
THIN_EDGE, NEARLY_WHITE = 1 / 3, 250
MOST_GREY_CLASSES = 64
NAME_THEM = f"name the classes in {FILE_NAME}"


def infer_classes(folder: Path, surveys: Sequence[Survey], ignored: int | None) -> dict[int, str]:
    """Name a class for each mask value that fills an area, in rising order."""
    pixels, solid, runs = Counter[int](), Counter[int](), Counter[int]()
    for survey in surveys:
        pixels.update(dict(zip(survey.values, survey.counts, strict=True)))
        solid.update(dict(zip(survey.values, survey.solid_counts, strict=True)))
        fewest_runs = map(min, *survey.runs[-2:])
        runs.update(dict(zip(survey.values, fewest_runs, strict=True)))
    widths = {value: pixels[value] / runs[value] for value in pixels}
    present = sorted(pixels.keys() - {0, ignored})
    # A lone value is a class even if it is drawn in thin lines.
    values = [value for value in present if solid[value] or len(present) == 1]
    if not present:
        raise InputError(f"{folder}: the masks mark no region; 0 is the background")
    if 0 not in pixels:
        remedy = f"renumber them, or if every pixel has a class, {NAME_THEM}"
        raise InputError(f"{folder}: no mask holds 0, or black, which is the background; {remedy}")
    if ignored is None and (filling := _filling_whole_slices(surveys)):
        name = f"{filling}, or a negative value," if filling == MOST_VALUE else filling
        cause = f"{folder}: {name} fills whole slices of the masks, as if they were not drawn"
        effect, otherwise = "leave it out of loss and scores", f"if it is a class, {NAME_THEM}"
        raise Question(cause, f"--ignore {filling}", effect, otherwise)
    if _are_soft(present, pixels, solid, widths):
        cause = f"{folder}: the masks have soft edges, with the values {listed(present)}"
        raise Question(
            cause, "--threshold", "make them binary", f"if these are classes, {NAME_THEM}"
        )
    values = values or present
    numbered, in_colour = values[-1] == len(values), values[-1] >= COLOUR
    together = [set(survey.values) - {0} for survey in surveys]
    top = values[-1]
    is_void = top in USUALLY_IGNORED and not numbered and len(values) > 1 and values[-2] < 64
    if is_void and ignored is None and any(top in each and len(each) > 1 for each in together):
        cause = (
            f"{folder}: the masks hold {top} beside {listed(values[:-1])}, and {top} often "
            "marks pixels to ignore"
        )
        effect, otherwise = "leave it out of loss and scores", f"if it is a class, {NAME_THEM}"
        raise Question(cause, f"--ignore {top}", effect, otherwise)
    agree = numbered or in_colour or any(set(values) <= each for each in together)
    if len(values) > MOST_CLASSES - bool(ignored) or not agree:
        raise InputError(
            f"{folder}: the masks disagree on their values ({listed(values)}); use the same "
            "values in all of them, "
            f"save them without smoothing, or {NAME_THEM}"
        )
    colours = {v: c for s in surveys for v, c in zip(s.values, s.colours, strict=False)}
    named = colour_names(folder)
    names = {v: named[colours.get(v, v)] for v in values if colours.get(v, v) in named}
    if len(set(names.values())) == len(values):
        order = list(named.values())
        in_order = (
            sorted(names, key=lambda value: order.index(names[value])) if in_colour else names
        )
        return {value: names[value] for value in in_order}
    if in_colour:
        _require_no_overlap(folder, values, pixels)
        # Red, then green, then blue, as the channels are ordered.
        values.reverse()
    return {value: f"class_{number}" for number, value in enumerate(values, start=1)}


def _filling_whole_slices(surveys: Sequence[Survey]) -> int:
    """A value that fills whole slices of a mask that has classes too, or else 0."""
    return max(survey.slice_filler if len(survey.values) > 2 else 0 for survey in surveys)


def _are_soft(
    values: list[int], pixels: Counter[int], solid: Counter[int], widths: dict[int, float]
) -> bool:
    """Whether the values are a single class and the grey levels of its blurred edge."""
    *steps, top = values
    if top >= COLOUR:
        # Shades of one colour.
        shades = value_colours(values).astype(float)
        shades /= shades.max(1, keepdims=True)
        return len(steps) > 8 and abs(shades - shades[-1]).mean() < 0.05
    edges = [value for value in steps if solid[value] < SOLID_SHARE * pixels[value]]
    if len(steps) > 2:
        # Enlarging makes an edge solid, but leaves it far thinner than what it surrounds.
        edges = [v for v in steps if v in edges or widths[v] < THIN_EDGE * widths[top]]
    # A grey level that fills large areas is a class, however one mask is smoothed.
    has_more = any(top / 8 < v < 7 * top / 8 and solid[v] > pixels[top] / 4 for v in steps)
    is_full = (NEARLY_WHITE <= top <= 255 or top == MOST_VALUE) and not has_more
    return is_full and (len(steps) > MOST_GREY_CLASSES or 1 < len(steps) < 1.25 * len(edges))


def _require_no_overlap(folder: Path, values: list[int], pixels: Counter[int]) -> None:
    """Stop if a colour is a mix of other classes' colours, as overlaps are."""
    colours = value_colours(values)
    lit = colours > 0
    pure = lit[lit.sum(1) == 1].any(0)
    if len(set(colours[lit].tolist())) == 1:
        for value, channels in zip(values, lit, strict=True):
            if channels.sum() > 1 and pure[channels].all():
                cause = (
                    f"{folder}: the colour {value_name(value)} is the sum of others, so classes "
                    "seem to overlap"
                )
                unmixed = [v for v, each in zip(values, lit, strict=True) if each.sum() == 1]
                order = [value_name(each) for each in sorted(unmixed, key=pixels.__getitem__)]
                raise which_wins(cause, order, f"if that colour is a class, {NAME_THEM}")


def stray_values(
    found: Surveyed, classes: dict[int, str], ignored: int | None
) -> Iterator[Problem]:
    for entry, survey in found:
        if not (stray := [v for v in survey.values if v not in (0, ignored) and v not in classes]):
            continue
        cause = (
            f"{entry.annotation.paths[0]}: values {listed(stray)} are not among the classes "
            f"{listed(list(classes))}"
        )
        is_void = stray[0] in USUALLY_IGNORED and len(survey.values) > 2
        if len(stray) == 1 and (is_void or stray[0] == survey.slice_filler):
            effect = "leave it out of loss and scores"
            yield Question(cause, f"--ignore {stray[0]}", effect, f"or name it in {FILE_NAME}")
        elif len(classes) == 1 and len(stray) > 1:
            yield Question(cause, "--threshold", "make it binary", f"or name them in {FILE_NAME}")
        else:
            yield f"{cause}; save it without smoothing, or name them in {FILE_NAME}"


def mixed_palettes(found: Surveyed, description: Description) -> Iterator[Problem]:
    """Report masks whose palette indices stand for other colours than in the rest."""
    if description.palette:
        return
    surveys = [survey for _, survey in found]
    masks = [path for entry, _ in found for path in entry.annotation.paths]
    usual = Counter(pair for s in surveys for pair in zip(s.values, s.colours, strict=False))
    colour_of, index_of = dict[int, int](), dict[int, int]()
    for (index, colour), _ in usual.most_common():
        colour_of.setdefault(index, colour)
        index_of.setdefault(colour, index)
    # A palette may give one colour to several indices, but then it does so in every file.
    shared = {c for s in surveys for c, count in Counter(s.colours).items() if count > 1}
    odd = {
        str(entry.annotation.paths[0]): None
        for entry, survey in found
        for index, colour in zip(survey.values, survey.colours, strict=False)
        if colour_of[index] != colour or (index_of[colour] != index and colour not in shared)
    }
    if odd:
        cause = f"{first_few(list(odd), 4)}: the palette is in another order than in other masks"
    elif index_of.get(0) and 0 not in shared:
        cause = f"{masks[0]}: black is not the first colour of its palette"
    elif usual and any(survey.values[-1] >= COLOUR for survey in surveys):
        cause = f"{masks[0].parent}: only some of the masks have a palette"
    else:
        return
    otherwise = "if the indices are the classes, use --palette indices"
    yield Question(cause, "--palette colours", "make each colour a class", otherwise)
