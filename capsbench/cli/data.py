"""The commands that make and examine data."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from capsbench.cli.output import show, warn
from capsbench.errors import InputError

DataPath = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="The dataset's folder, or its manifest: a CSV file that lists the images and masks.",
    ),
]
DataName = Annotated[
    str,
    Option(
        "--set",
        help="Which set to read if DATA holds both sets of the IVUS challenge: ivus20 or ivus40.",
        show_default=False,
    ),
]
Observer = Annotated[
    str | None,
    Option(
        help="Whose contours are the truth in the IVUS challenge's test set: obs1, obs2_v1 or "
        "obs2_v2."
    ),
]


Globs = list[str] | None


def init(
    data: DataPath,
    images: Annotated[
        Globs,
        Option(
            metavar="GLOB",
            help="A pattern for the image files, relative to DATA, such as 'scans/*.png'. If "
            "each image has several modalities, repeat it for each.",
        ),
    ] = None,
    masks: Annotated[
        Globs,
        Option(
            metavar="GLOB",
            help="A pattern for the mask files, relative to DATA. If an image has several masks, "
            "they are merged into one.",
        ),
    ] = None,
    exclude: Annotated[
        Globs, Option(metavar="GLOB", help="Leave out the files that match. May be repeated.")
    ] = None,
    unmasked: Annotated[
        Literal["empty", "skip", "unlabelled"] | None,
        Option(
            help="What to do with an image that has no mask: treat it as all background (empty), "
            "leave it out (skip), or keep it for methods with a teacher (unlabelled)."
        ),
    ] = None,
    patient: Annotated[
        str | None,
        Option(
            metavar="REGEX",
            help="A regular expression that finds the patient's id in a file's name. For "
            "example, '^[^_]+' takes the text before the first underscore.",
        ),
    ] = None,
    one_file_a_patient: Annotated[
        bool, Option("--one-file-a-patient", help="Treat each image file as a different patient.")
    ] = False,
    table: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A CSV or .xlsx table with facts about each image, such as its patient or its "
            "pixel size.",
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(
            metavar="ROLE=HEADING",
            help="Say what a column of --table holds, as in patient=SubjectID. ROLE is image, "
            "patient, spacing_mm, spacing_cm or spacing_um. May be repeated.",
        ),
    ] = None,
    fill: Annotated[
        bool, Option("--fill", help="The masks show only outlines: fill them in.")
    ] = False,
    keep_outlines: Annotated[
        bool,
        Option(
            "--keep-outlines",
            help="The masks show thin lines that are meant to be segmented: do not fill them in.",
        ),
    ] = False,
    threshold: Annotated[
        bool,
        Option(
            "--threshold",
            help="Make soft or JPEG masks binary. Values above half of their range become "
            "foreground.",
        ),
    ] = False,
    invert: Annotated[
        bool, Option("--invert", help="The masks are black on a white background.")
    ] = False,
    ignore: Annotated[
        str | None,
        Option(
            metavar="VALUE",
            help="Leave pixels with this mask value out of the loss and the scores.",
        ),
    ] = None,
    palette: Annotated[
        Literal["colours", "indices"] | None,
        Option(
            help="For masks with a colour palette: whether classes are told apart by colour or "
            "by palette index."
        ),
    ] = None,
    class_per_file: Annotated[
        bool,
        Option(
            "--class-per-file",
            help="Each of an image's masks is one class, named after its file or its folder.",
        ),
    ] = False,
    slices_as_frames: Annotated[
        bool,
        Option(
            "--slices-as-frames",
            help="Take the slices of a DICOM series as separate 2D images, and not as a volume.",
        ),
    ] = False,
    segment: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=CLASS]",
            help="Of masks with named segments, use only this one, perhaps under another name. "
            "May be repeated.",
        ),
    ] = None,
    wins: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS",
            help="Where classes overlap, this one gets the pixel. Repeat it to give an order.",
        ),
    ] = None,
    undrawn: Annotated[
        Literal["ignore", "background"] | None,
        Option(
            help="Whether a mask's empty slices were not drawn (ignore), or show nothing "
            "(background)."
        ),
    ] = None,
    copy_geometry: Annotated[
        bool,
        Option(
            "--copy-geometry",
            help="A mask with as many voxels as its image fits it, whatever its header says.",
        ),
    ] = False,
    copy_origin: Annotated[
        bool,
        Option(
            "--copy-origin",
            help="A mask has lost its origin, but its header's directions are right.",
        ),
    ] = False,
    resample: Annotated[
        bool, Option("--resample", help="Place a mask on its image's grid by its own header.")
    ] = False,
    resize: Annotated[
        bool,
        Option("--resize", help="Resize a mask to its image, if they have the same proportions."),
    ] = False,
    to: Annotated[Path, Option(metavar="FILE", help="The study file to write.")] = Path(
        "study.yaml"
    ),
) -> None:
    """Write a first study file for your images and masks.

    It pairs each image with its mask and patient, and lists them in DATA/manifest.csv. Your images
    and masks are never changed. Try it without options first: it says which ones it needs.
    """
    from shlex import quote

    from capsbench.cli.waiting import track
    from capsbench.discovery.choices import Choices
    from capsbench.discovery.starter import write_starter

    choices = Choices(
        images=tuple(images or ()),
        masks=tuple(masks or ()),
        exclude=tuple(exclude or ()),
        unmasked=unmasked,
        patient=patient,
        one_file_a_patient=one_file_a_patient,
        table=table,
        column=tuple(column or ()),
        fill=fill,
        keep_outlines=keep_outlines,
        threshold=threshold,
        invert=invert,
        ignore=ignore,
        palette=palette,
        class_per_file=class_per_file,
        slices_as_frames=slices_as_frames,
        segment=tuple(segment or ()),
        wins=tuple(wins or ()),
        undrawn=undrawn,
        copy_geometry=copy_geometry,
        copy_origin=copy_origin,
        resample=resample,
        resize=resize,
    )
    written, notes, data = write_starter(data, to, choices, track)
    typer.echo("\n".join(notes))
    typer.echo(f"Wrote {', '.join(map(str, written))}. Next:")
    typer.echo(f"  capsbench check {quote(str(data))} --overlays overlays.png")
    typer.echo(f"  capsbench run {quote(str(to))} --profile preview")


def check(
    data: DataPath,
    overlays: Annotated[
        Path | None,
        Option(
            metavar="FILE.png",
            help="Draw some of the images with their masks' contours into this file.",
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False,
    name: DataName = "data",
    observer: Observer = None,
) -> None:
    """Check a dataset for problems, and summarise it if it has none."""
    import json

    from capsbench.cli.waiting import track
    from capsbench.data import summary
    from capsbench.discovery.examining import examine_path
    from capsbench.outputs import require_replaceable

    if overlays and overlays.suffix.lower() not in (".png", ".pdf"):
        raise InputError(f"--overlays {overlays}: the file's name must end in .png or .pdf")
    if overlays:
        require_replaceable(overlays, "check")
    findings = examine_path(name, data, observer, track)
    dataset = findings.checked_dataset()
    for note in findings.listing.notes if findings.listing else ():
        typer.echo(f"{note}.", err=True)
    facts = summary.summarise(dataset)
    lines = list(summary.summary_lines(dataset, facts))
    if findings.listing:
        lines.append("Note: this folder has no manifest. For a study, run capsbench init first.")
    typer.echo(json.dumps(facts) if as_json else "\n".join(lines))
    if overlays:
        from capsbench.reporting.figures.overlays import contact_sheet
        from capsbench.reporting.figures.style import write_figure

        title = f"{dataset.path.name} ({dataset.origin})"
        sheet = contact_sheet(title, dataset)
        write_figure(sheet, overlays, "check")
        typer.echo(f"Wrote {overlays}", err=True)


def score(
    predictions: Annotated[
        Path, Argument(metavar="PREDICTIONS", help="A folder of masks named after their images.")
    ],
    data: Annotated[
        Path, Option("--data", metavar="DATA", help="The dataset with the true masks.")
    ],
    to: Annotated[
        Path,
        Option(
            metavar="FILE.parquet",
            help="The table of scores to write, with a row for each image and class.",
        ),
    ],
    name: DataName = "data",
    observer: Observer = None,
) -> None:
    """Score the masks that another tool or observer made."""
    from capsbench.cli.waiting import track
    from capsbench.discovery.examining import examine_path
    from capsbench.metrics.outside import score_folder
    from capsbench.outputs import require_replaceable
    from capsbench.reporting.formats import terminal
    from capsbench.reporting.tables.results import means_table
    from capsbench.store.formats import write_output_table

    if to.suffix != ".parquet":
        raise InputError(f"--to {to}: the file's name must end in .parquet")
    require_replaceable(to, "score")
    dataset = examine_path(name, data, observer, track).checked_dataset()
    scores = score_folder(predictions, dataset, track, warn)
    write_output_table(to, scores, "score")
    show(terminal.render([means_table(scores, len(dataset.cases), dataset.noun)]))
    typer.echo(f"\nTable: {to}", err=True)


def simulate(
    to: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder.")],
    name: Annotated[
        str,
        Argument(
            metavar="[SET]",
            help="ivus20 (20 MHz), ivus40 (40 MHz), or ivus20_cohort (400 patients).",
        ),
    ] = "ivus20",
    seed: Annotated[
        int, Option(min=0, help="The random seed. 0 gives the data that the shipped studies use.")
    ] = 0,
) -> None:
    """Write a simulated intravascular ultrasound (IVUS) dataset."""
    from capsbench.data.builtin import write_simulated

    write_simulated(name, to, seed)
    typer.echo(f"Wrote simulated {name} to {to}. Use it with --data {name}={to}")
