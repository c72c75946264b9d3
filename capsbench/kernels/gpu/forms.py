"""The parts of a spec that kernels are compiled for. Specs with equal forms share kernels.

Forms hold data only, because Triton's cache knows a constant by its `repr`.
"""

from dataclasses import dataclass
from functools import cache

from capsbench.kernels.spec import LayerSpec

STRIP_ROWS = 4
"""The output rows of one strip."""


def input_strip_rows(spec: LayerSpec) -> int:
    return STRIP_ROWS // 2 if spec.resample == "up" else STRIP_ROWS * spec.stride


@dataclass(frozen=True)
class Capsule:
    pose_size: int
    appearance_size: int
    pose_entries: int
    appearance_entries: int
    entries: int
    scales_pose: bool
    pose_treatment: str
    dual: bool


@cache
def capsule_form(spec: LayerSpec) -> Capsule:
    sizes = (spec.pose_size, spec.appearance_size)
    counts = (spec.pose_size**2, spec.appearance_size**2, spec.entries)
    return Capsule(*sizes, *counts, spec.scales_pose, spec.pose_treatment, spec.routing == "dual")


@dataclass(frozen=True)
class Stencil:
    """How one column of a strip depends on a patch of the strips on the window's other side."""

    window: int
    stride: int
    padding: int
    transposed: bool
    entries: int
    group: int
    """How many parents share a loaded patch, or how many entries share loaded taps."""
    rows: int
    read_rows: int
    """The rows of one strip on the side that is read."""
    first_patch_row: int
    patch_rows: int
    patch_columns: int
    links: tuple[tuple[int, ...], ...]
    """For each row, and each row of the window, the patch row that it weights, or -1."""


@cache
def stencil_form(spec: LayerSpec, backward: bool) -> Stencil:
    """From children to filtered entries, or with `backward` between their gradients."""
    transposed = (spec.resample == "up") != backward
    rows, read_rows = STRIP_ROWS, input_strip_rows(spec)
    if backward:
        rows, read_rows = read_rows, rows

    def row_read(row: int, tap: int) -> int | None:
        if not transposed:
            return row * spec.stride + tap - spec.padding
        read, remainder = divmod(row + spec.padding - tap, spec.stride)
        return None if remainder else read

    reads = [[row_read(row, tap) for tap in range(spec.window)] for row in range(rows)]
    used = [read for taps in reads for read in taps if read is not None]
    first = min(used)
    return Stencil(
        window=spec.window,
        stride=spec.stride,
        padding=spec.padding,
        transposed=transposed,
        entries=spec.entries,
        group=3 if spec.window <= 5 else 1,
        rows=rows,
        read_rows=read_rows,
        first_patch_row=first,
        patch_rows=max(used) - first + 1,
        patch_columns=-(-spec.window // spec.stride) if transposed else spec.window,
        links=tuple(tuple(-1 if r is None else r - first for r in taps) for taps in reads),
    )
