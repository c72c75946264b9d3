"""One evaluation of a layer: its temporaries, and the launches that fill them, in order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from capsbench.kernels.gpu import launch
from capsbench.kernels.gpu.boundary import activate_parents, pack_children
from capsbench.kernels.gpu.forms import STRIP_ROWS, capsule_form, input_strip_rows, stencil_form
from capsbench.kernels.gpu.routing import route, route_back
from capsbench.kernels.gpu.tiles import LANES
from capsbench.kernels.gpu.votes_back import votes_back
from capsbench.kernels.gpu.window import filter_windows, gather_child_gradients
from capsbench.kernels.spec import LayerSpec, Weights

ENTRY_PARTS = 3
"""The window stage shares a column's entries among this many warps, to fill the device."""
FULL_WARPS, LEAST_CHILDREN = 2048, 4
"""Routing shares a parent's children among warps until it has so many, each with at least these."""
MOST_SAVED_BYTES = 2**28
"""Larger filtered entries are computed again in the backward pass, so that large batches fit."""

_STRIDES = ("batch_stride", "y_stride", "x_stride", "type_stride", "entry_stride")


def _strided(capsules: Tensor) -> dict[str, Any]:
    return {"strided": capsules, **dict(zip(_STRIDES, capsules.stride(), strict=True))}


class Stages:
    """Gives `output`, `gradients`, or if `is_worth_keeping` one after the other. Each once."""

    def __init__(
        self, sources: Sequence[Tensor], weights: Weights[Tensor], spec: LayerSpec
    ) -> None:
        self._sources, self._weights, self._spec = sources, weights, spec
        self._children, self._parents = weights.bias.shape
        batch, input_height, input_width = sources[0].shape[:3]
        height, width = spec.output_size(input_height), spec.output_size(input_width)
        self._batch, self._image = batch, (height, width)
        strips = cdiv(height, STRIP_ROWS)
        self._blocks = cdiv(batch * strips * width, LANES.value)
        self._input_blocks = cdiv(batch * strips * input_width, LANES.value)
        self._tiles = self._blocks * STRIP_ROWS
        self._input_tiles = self._input_blocks * input_strip_rows(spec)
        # Kernels take their arguments from here by name. Stages add the buffers that they fill.
        self._named: dict[str, Any] = {
            **weights._asdict(),
            "children": self._children,
            "parents": self._parents,
            "iterations": spec.iterations,
            "strips": strips,
            "tiles": self._tiles,
            "columns": batch * strips * width,
            "height": height,
            "width": width,
            "input_tiles": self._input_tiles,
            "input_columns": batch * strips * input_width,
            "input_height": input_height,
            "input_width": input_width,
            "capsule": capsule_form(spec),
            "stencil": stencil_form(spec, backward=False),
            "scores": spec.scores,
        }

    @property
    def is_worth_keeping(self) -> bool:
        """A single tap has no filtered entries, and with few children the sums outweigh them."""
        size = 4 * self._children * self._parents * self._tiles * self._spec.entries * LANES.value
        pays = self._spec.taps_per_output > 1 and self._children > self._spec.iterations
        return pays and size <= MOST_SAVED_BYTES

    def output(self, keep: bool) -> Tensor:
        """The parents, with x as the fastest axis in memory, so that accesses coalesce."""
        self._prepare_inputs()
        sums = self._route(record=keep)
        # Packing the children again costs little, and this frees their memory meanwhile.
        del self._named["packed"]
        planes = self._allocate(self._batch, self._parents, self._spec.output_entries, *self._image)
        output = planes.permute(0, 3, 4, 1, 2)
        self._activate(output, sums, sums, backward=False)
        return output

    def gradients(self, outer: Tensor, of_sources: bool) -> list[Tensor | None]:
        """The gradients of the four weights, then of each source."""
        if "sums" in self._named:
            self._pack()
        else:
            self._prepare_inputs()
            self._route(record=True)
        sums = self._named["sums"]
        self._activate(outer, sums, self._add("sum_gradients", *sums.shape), backward=True)
        self._route_back()
        vote_gradients = self._votes_back()
        sources = self._source_gradients() if of_sources else [None] * len(self._sources)
        return [self._window_gradient(), *vote_gradients, *sources]

    def _allocate(self, *shape: int) -> Tensor:
        return launch.allocate(self._weights.bias, *shape)

    def _add(self, name: str, *shape: int) -> Tensor:
        self._named[name] = self._allocate(*shape)
        return self._named[name]

    def _launch(self, kernel: Any, items: int, parts: int = 1, **named: Any) -> None:
        launch.launch(kernel, items, parts, self._named | named)

    def _add_filtered(self) -> Tensor:
        pairs = self._children * self._parents
        return self._add("filtered", pairs, self._tiles, self._spec.entries, LANES.value)

    def _pack(self) -> Tensor:
        shape = (self._children, self._input_tiles, self._spec.entries, LANES.value)
        packed = self._add("packed", *shape)
        parts = packed.split([source.shape[3] for source in self._sources])
        for source, part in zip(self._sources, parts, strict=True):
            items = len(part) * self._input_tiles
            self._launch(pack_children, items, packed=part, **_strided(source))
        return packed

    def _prepare_inputs(self) -> None:
        """Pack the children, and filter them unless routing can apply a single tap itself."""
        packed = self._pack()
        if self._spec.taps_per_output == 1:
            values, taps, width = packed, self._spec.window**2, self._named["input_width"]
            rows = input_strip_rows(self._spec)
        else:
            values, taps, width, rows = self._add_filtered(), 0, self._named["width"], STRIP_ROWS
            self._filter(backward=False)
        self._named.update(values=values, value_tiles=values.shape[1], taps=taps)
        self._named.update(value_rows=rows, value_width=width)

    def _filter(self, **named: Any) -> None:
        groups = cdiv(self._parents, self._named["stencil"].group)
        self._launch(filter_windows, self._children * self._blocks * groups, ENTRY_PARTS, **named)

    def _pass(self, kernel: Any, iterations: range, **named: Any) -> None:
        """Run `route` or `route_back`. Deep layers have few pixels, so they run in parts."""
        items = self._parents * self._tiles
        parts = max(1, min(FULL_WARPS // items, self._children // LEAST_CHILDREN))
        runs = [iterations] if parts == 1 else [range(index, index + 1) for index in iterations]
        for run in runs if kernel is route else reversed(runs):
            if kernel is route:
                result = self._named["sums"][run.start if self._named["record"] else 0]
            else:
                result = self._named["sum_gradients"][run.start - 1]
            shares = self._allocate(parts, *result.shape) if parts > 1 and named["add"] else result
            self._launch(
                kernel, items, parts, first=run.start, stop=run.stop, shares=shares, **named
            )
            if shares is not result:
                torch.sum(shares, 0, out=result)

    def _route(self, record: bool) -> Tensor:
        iterations, entries = self._spec.iterations, self._spec.entries
        by_pair = (self._children, self._parents, self._tiles * LANES.value)
        stored = iterations if record else 1
        sums = self._add("sums", stored, self._parents, self._tiles, entries, LANES.value)
        self._add("sum_factors", iterations, self._parents, self._tiles, 2, LANES.value)
        logits = self._add("logits", *by_pair)
        couplings = self._add("couplings", iterations, *by_pair)
        self._add("dots", iterations, 2, *by_pair)
        self._named["record"] = int(record)
        if self._spec.routing == "dual":
            self._pass(route, range(iterations), compare=True, add=True)
            return sums
        couplings[0].fill_(1 / self._parents)
        for index in range(iterations):
            if index:
                self._pass(route, range(index, index + 1), compare=True, add=False)
                couplings[index].copy_(logits.softmax(1))
            self._pass(route, range(index, index + 1), compare=False, add=True)
        return sums

    def _activate(self, strided: Tensor, sums: Tensor, gradients: Tensor, backward: bool) -> None:
        named = {"last_sums": sums[-1], "last_sum_gradients": gradients[-1], **_strided(strided)}
        self._launch(activate_parents, self._parents * self._tiles, backward=backward, **named)

    def _route_back(self) -> None:
        later_iterations = range(1, self._spec.iterations)
        if not later_iterations:
            return
        if self._spec.routing == "dual":
            self._pass(route_back, later_iterations, compare=True, add=True)
            return
        outer = self._named["logits"]
        total = torch.zeros_like(outer)
        for index in reversed(later_iterations):
            self._pass(route_back, range(index, index + 1), compare=True, add=False)
            coupling = self._named["couplings"][index]
            total.addcmul_(coupling, outer - (coupling * outer).sum(1, keepdim=True))
            self._pass(route_back, range(index, index + 1), compare=False, add=True, logits=total)

    def _votes_back(self) -> list[Tensor]:
        """Leave the filtered entries' gradient in `filtered`, and return the vote weights'."""
        if "filtered" not in self._named:
            self._add_filtered()
        weights = self._weights[1:]
        sizes = [weight.numel() for weight in weights]
        partials = self._allocate(self._blocks, sum(sizes))
        items = self._blocks * self._children * self._parents
        for of_pose in (True, False):
            self._launch(votes_back, items, partials=partials, of_pose=of_pose)
        totals = partials.sum(0).split(sizes)
        return [total.view_as(weight) for total, weight in zip(totals, weights, strict=True)]

    def _window_gradient(self) -> Tensor:
        partials = self._allocate(ENTRY_PARTS * self._blocks, *self._weights.window.shape)
        self._filter(backward=True, window=partials)
        return partials.sum(0)

    def _source_gradients(self) -> Sequence[Tensor]:
        stencil, entries = stencil_form(self._spec, backward=True), self._spec.entries
        planes = self._allocate(self._batch, self._children, entries, *self._sources[0].shape[1:3])
        items = self._children * cdiv(entries, stencil.group) * self._input_blocks
        self._launch(gather_child_gradients, items, planes=planes, stencil=stencil)
        return planes.permute(0, 3, 4, 1, 2).split([s.shape[3] for s in self._sources], 3)
