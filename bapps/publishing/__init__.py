"""Sharing a dataset on the Hugging Face Hub: its card, and the upload."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["run"])
