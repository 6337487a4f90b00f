"""Build, load, score and publish BAPPS-style perceptual similarity datasets.

Pixels are `uint8` sRGB: H×W×3 in NumPy and on disk, 3×H×W in torch.

`__init__.pyi` lists the public names. Each is imported on first use, since most need torch, which
takes seconds to load.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
