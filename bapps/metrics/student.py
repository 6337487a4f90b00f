"""The small network inside `mini`."""

from torch import Tensor, nn

from bapps.metrics.trunks import Backbone, channels_last

GREY = 0.45
# Output channels, kernel and stride. Striding from the first layer on is what makes it fast.
LAYERS = ((16, 4, 2), (32, 3, 2), (32, 3, 1), (64, 3, 2), (96, 3, 2), (96, 3, 1))


class Student(Backbone):
    """Six convolutions, each of them tapped."""

    channels = tuple(width for width, _, _ in LAYERS)
    min_size = 16
    chunk_pixels = 2**19

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(inputs, outputs, kernel, stride, padding=1)
            for inputs, (outputs, kernel, stride) in zip((3, *self.channels), LAYERS, strict=False)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = channels_last(images - GREY)
        taps = []
        for layer in self.layers:
            maps = layer(maps).relu_()
            taps.append(maps)
        return taps
