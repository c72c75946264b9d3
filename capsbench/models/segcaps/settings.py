"""SegCaps's settings and size."""

from dataclasses import dataclass

from capsbench.errors import require_between
from capsbench.kernels.spec import LayerSpec
from capsbench.models.base import Model, Shape
from capsbench.models.capsules import layouts
from capsbench.models.capsules.layouts import Layer


@dataclass(frozen=True)
class SegCaps(Model):
    """Vector capsules with dynamic routing."""

    network = "SegCapsNet"
    paper_loss = "spread"
    is_per_image = True

    iterations: int = 3

    def __post_init__(self) -> None:
        require_between(self, "iterations", 1, 8)

    def layers(self, classes: int) -> list[Layer]:
        return layouts.segcaps_layout(LayerSpec(iterations=self.iterations), classes, self.channels)

    def parameter_count(self, classes: int) -> int:
        return sum(
            (layer.spec.window**2 * layer.child_length + 1) * layer.parents * layer.length
            for layer in self.layers(classes)
        )

    def forward_flop(self, classes: int, shape: Shape) -> int:
        """Two for each multiply-add of the votes."""
        total = 0
        for layer, pixels in layouts.output_pixels(self.layers(classes), shape):
            pair = layer.spec.taps_per_output * layer.child_length * layer.length
            total += pixels * layer.children * layer.parents * pair
        return 2 * total
