"""Print the registers, spills and shared memory of the default network's CUDA kernels.

No GPU is needed: the layers run on meta tensors, and each launch is compiled in place of running.
"""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from capsbench.kernels.gpu import launch
from capsbench.kernels.gpu.layer import capsule_layer
from capsbench.kernels.gpu.primary import primary_layer
from capsbench.kernels.spec import LayerSpec, Weights
from capsbench.models.matwo.settings import Matwo

ARCHITECTURES = (80, 90)
FEW_WARPS = 8 * 132
"""Eight for each multiprocessor of an H100."""
SWITCHES = ("backward", "scores", "of_pose")


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, int]
    arguments: Mapping[str, Any]

    @property
    def name(self) -> str:
        """The kernel, and those of its constants that differ within a network."""
        words = [self.kernel.__name__, *(s for s in SWITCHES if self.arguments.get(s))]
        if stencil := self.arguments.get("stencil"):
            words.append(f"{stencil.window}x{stencil.window}/{stencil.stride}")
        return " ".join(words)

    @property
    def warps(self) -> int:
        return self.arguments["items"] * self.grid[1]

    @property
    def filtered_passes(self) -> int:
        """How often it reads or writes all of a layer's filtered entries."""
        named = self.arguments
        reads = 1 if "values" in named and not named["taps"] else 0
        if "first" in named:
            return reads * (named["stop"] - named["first"])
        # Each of `votes_back`'s two launches takes one matrix, so the first counts for both.
        return 1 + reads if "filtered" in named and named.get("of_pose", True) else 0

    @property
    def filtered_bytes(self) -> int:
        filtered = self.arguments.get("filtered", self.arguments.get("values"))
        return 0 if filtered is None else self.filtered_passes * filtered.nbytes


class Resources(NamedTuple):
    registers: int
    spilled_bytes: int
    shared_bytes: int


def layer_launches(spec: LayerSpec, children: int, parents: int, size: int) -> list[Launch]:
    """The launches of a forward and a backward pass over one image, `size` pixels square."""
    shapes = [(children, parents, *shape) for shape in spec.pair_shapes]
    shapes.append((1, size, size, children, spec.entries))
    *weights, source = (torch.empty(s, device="meta", requires_grad=True) for s in shapes)
    return _launches(lambda: capsule_layer([source], Weights(*weights), spec))


def primary_launches(size: int) -> list[Launch]:
    shapes = (75, 1, 5, 5), (75,), (3, 5, 5)
    weights = [torch.empty(shape, device="meta", requires_grad=True) for shape in shapes]
    images = torch.empty(1, 1, size, size, device="meta")
    return _launches(lambda: primary_layer(images, *weights, LayerSpec()))


def _launches(forward: Callable[[], torch.Tensor]) -> list[Launch]:
    launches: list[Launch] = []
    with mock.patch.object(launch, "start", lambda *call: launches.append(Launch(*call))):
        output = forward()
        output.backward(torch.empty_like(output))
    return launches


def network_launches(size: int = 256, classes: int = 3) -> Iterator[Launch]:
    yield from primary_launches(size)
    for layer in Matwo().layers(classes):
        yield from layer_launches(layer.spec, layer.children, layer.parents, size)
        size = layer.spec.output_size(size)


def compile_launch(call: Launch, architecture: int) -> Any:
    """Bind the arguments as Triton does at a launch, but for a stated target."""
    target, kernel = GPUTarget("cuda", architecture, 32), call.kernel
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    bound, specialization, extra = bind(**call.arguments)
    options, *source = kernel._pack_args(backend, extra, bound, specialization, extra)
    return triton.compile(ASTSource(kernel, *source), target, options.__dict__)


def dump(compiled: Any, flag: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, flag, path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def resources(compiled: Any) -> Resources:
    usage = {k: int(v) for k, v in re.findall(r"(\w+):(\d+)", dump(compiled, "-res-usage"))}
    return Resources(usage["REG"], usage["STACK"] + usage["LOCAL"], compiled.metadata.shared)


def loop_mixes(compiled: Any) -> list[Counter[str]]:
    """The opcodes of each loop, nested loops included, and last of the whole kernel."""
    pattern = r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?(\w+)([^;]*);"
    lines = re.findall(pattern, dump(compiled, "-sass"))
    code = [(int(at, 16), opcode, rest) for at, opcode, rest in lines]
    jumps = [(int(rest.split()[-1], 16), at) for at, opcode, rest in code if opcode == "BRA"]
    spans = [*((start, end) for start, end in jumps if start < end), (0, code[-1][0])]
    return [Counter(opcode for at, opcode, _ in code if start <= at <= end) for start, end in spans]


def describe_mix(mix: Counter[str]) -> str:
    arithmetic = mix["FFMA"] + mix["FMUL"] + mix["FADD"]
    counts = ", ".join(f"{mix[opcode]} {opcode}" for opcode in ("LDG", "STG", "SHFL", "BAR"))
    return f"{mix.total()} instructions: {arithmetic} float, {counts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", action="store_true", help="print sm_90 instruction counts")
    parser.add_argument("--counts", action="store_true", help="count a step's launches and bytes")
    options = parser.parse_args()
    if options.counts:
        step = list(network_launches())
        few = Counter(call.name for call in step if call.warps < FEW_WARPS)
        print(f"{len(step)} launches, {few.total()} with under {FEW_WARPS:,} warps: {dict(few)}")
        print(f"{sum(call.filtered_bytes for call in step) / 1e9:.1f} GB of filtered entries moved")
        return
    calls = sorted({call.name: call for call in network_launches()}.items())
    if options.loops:
        for name, call in calls:
            *inner, whole = map(describe_mix, loop_mixes(compile_launch(call, 90)))
            print(f"{name}: {whole}", *inner, sep="\n    loop of ")
        return
    print(f"Triton {triton.__version__}: registers / spilled bytes / shared bytes\n")
    print("| kernel |", " | ".join(f"sm_{number}" for number in ARCHITECTURES), "|")
    print("| --- " * (1 + len(ARCHITECTURES)) + "|")
    for name, call in calls:
        usages = (resources(compile_launch(call, number)) for number in ARCHITECTURES)
        print(f"| `{name}` |", " | ".join(" / ".join(map(str, usage)) for usage in usages), "|")


if __name__ == "__main__":
    main()
