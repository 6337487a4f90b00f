"""Learning a metric: backbones, training on labels, model labels and distillation."""
