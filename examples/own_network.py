"""From a network of your own to a verified dataset. Run it beside a folder called photos."""

from torch import nn

import bapps
import distortions
import generators

net = nn.Sequential(nn.AvgPool2d(2), nn.Upsample(scale_factor=2, mode="bicubic"))  # Yours here.
mine = generators.from_module(net, value_range=(-1, 1)) >> distortions.get("jpeg")
subsets = {"2afc/val/mine": {"rows": 64, "distortion": mine}}
dataset = bapps.build({"subsets": subsets}, "mine", photos="photos")
print(bapps.verify(dataset, replay=True, photos="photos"))
