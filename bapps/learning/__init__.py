"""Learning a metric: backbones, training on labels, model labels and distillation."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__, ["checkpoint", "loop", "restorers", "training"]
)
