"""Looking at a dataset: the build's validation, the contact sheet and the HTML report."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["page"])
