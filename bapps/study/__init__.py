"""Collecting people's judgments in a browser, and turning them into labels. See docs/study.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
