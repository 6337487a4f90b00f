"""Training one generator."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from distortions import SpecError, Stream
from distortions.images import Pixels
from generators.canvas import random_canvas
from generators.corruptions import WHOLE_LEVELS, Corruption
from generators.networks.exact import ExactNetwork
from generators.networks.layers import PIXEL_UNIT, Discriminator, EncoderDecoder
from generators.networks.settings import GeneratorSettings

PerceptualLoss = Callable[[Tensor, Tensor], Tensor]
"""Maps two N×3×H×W batches on [0, 1] to N distances."""

ROUND = 50
"""Steps between cuts of fresh examples. A round depends on the seed and its number alone."""
PERCEPTUAL_PIXELS = 2 * 32 * 32
"""A pretrained trunk costs thirty times a small generator, so on a CPU it sees part of a batch."""
CHECKPOINT_SECONDS = 30
_CROPS_ACROSS = 3


class FailedTraining(ValueError):
    """These settings gave no usable network."""


def _examples(
    settings: GeneratorSettings, photos: Sequence[Pixels], side: int, count: int, stream: Stream
) -> Tensor:
    """2×count×side×side×3 inputs and targets. Crops share windows, which corrupt faster."""
    span, kind = (0, _CROPS_ACROSS * side), settings.corruption
    windows = []
    for _ in range(math.ceil(count / _CROPS_ACROSS**2)):
        clean = random_canvas(photos, span[1], stream)
        level = settings.level
        if (lowest := settings.learning.lowest_level) is not None:
            level = round(stream.uniform(lowest, level), 0 if kind in WHOLE_LEVELS else 2)
        corruption = Corruption(kind, level, stream.seed())
        windows.append((corruption.full_size(clean, span, span), clean(span, span)))
    grid = torch.from_numpy(np.array(windows)).view(-1, 2, *(_CROPS_ACROSS, side) * 2, 3)
    crops = grid.permute(1, 0, 2, 4, 3, 5, 6).flatten(1, 3)
    return crops[:, torch.randperm(crops.shape[1])[:count]]


class _Trainer:
    def __init__(
        self, settings: GeneratorSettings, perceptual: PerceptualLoss | None, device: str
    ) -> None:
        self.learning, self.perceptual = settings.learning, perceptual
        self.network = EncoderDecoder(settings.architecture)
        if self.learning.from_details:
            self.network.start_from_details()
        self.critic = Discriminator(
            self.learning.discriminator_depth, self.learning.discriminator_width
        )
        self.modules = nn.ModuleList([self.network, self.critic])
        self.modules.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        momentum = 0.5 if self.learning.adversarial else 0.9
        self.optimizer = torch.optim.Adam(
            self.modules.parameters(), betas=(momentum, 0.99), fused=True
        )

    def step(self, number: int, corrupted: Tensor, clean: Tensor) -> Tensor:
        learning = self.learning
        done = (number + 1) / learning.steps
        self.optimizer.param_groups[0]["lr"] = learning.rate * min(20 * done, 1, 2.02 - 2 * done)
        self.optimizer.zero_grad()
        with torch.autocast(clean.device.type, torch.bfloat16, enabled=learning.bfloat16):
            loss, mistakes = self._losses(corrupted, clean, is_warm=done > learning.warm_up)
        if mistakes is not None:  # Both players move at once.
            mistakes.backward(inputs=list(self.critic.parameters()), retain_graph=True)
        loss.backward(inputs=list(self.network.parameters()))
        self.optimizer.step()
        return loss.detach()

    def _losses(
        self, corrupted: Tensor, clean: Tensor, is_warm: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The network's loss, and the discriminator's if there is one."""
        learning, output = self.learning, self.network(corrupted)
        loss = learning.l1 * functional.l1_loss(output, clean) / PIXEL_UNIT
        if is_warm and learning.perceptual and self.perceptual:
            seen = None if output.is_cuda else max(PERCEPTUAL_PIXELS // output[0, 0].numel(), 1)
            distances = self.perceptual(output[:seen] / 255, clean[:seen] / 255)
            loss = loss + learning.perceptual * distances.mean()
        if not (is_warm and learning.adversarial):
            return loss, None
        verdict = self.critic(output)  # Least squares, as in Mao et al. (2017).
        mistakes = verdict.square().mean() + (self.critic(clean) - 1).square().mean()
        return loss + learning.adversarial * (verdict - 1).square().mean(), mistakes


def train(
    settings: GeneratorSettings,
    photos: Sequence[Pixels],
    *,
    perceptual: PerceptualLoss | None = None,
    device: str = "cpu",
    checkpoint: Path | None = None,
    advance: Callable[[int], None] = lambda steps: None,
) -> tuple[ExactNetwork, list[float]]:
    """Return the network and each round's mean loss. With `checkpoint`, a stopped run goes on."""
    if settings.learning.perceptual and perceptual is None:
        raise SpecError(f"{settings.name} has a perceptual weight: pass a perceptual loss")
    torch.manual_seed(settings.seed)
    trainer = _Trainer(settings, perceptual, device)
    shape = trainer.network.export()
    grid = math.lcm(shape.period, Corruption(settings.corruption, settings.level).factor)
    side = math.ceil((settings.learning.crop or max(32, 2 * shape.margin)) / grid) * grid
    batch = max(round(settings.learning.batch_pixels / side**2), 2)

    losses: list[float] = []
    if checkpoint and checkpoint.exists():
        losses, weights, moments = torch.load(checkpoint, device, weights_only=True)
        trainer.modules.load_state_dict(weights)
        trainer.optimizer.load_state_dict(moments)
        advance(min(len(losses) * ROUND, settings.learning.steps))
    saved = time.monotonic()
    for first in range(len(losses) * ROUND, settings.learning.steps, ROUND):
        stream, steps = Stream(settings.seed, first), min(ROUND, settings.learning.steps - first)
        torch.manual_seed(stream.seed())
        examples = _examples(settings, photos, side, steps * batch, stream).to(device)
        batches = examples.permute(0, 1, 4, 2, 3).split(batch, dim=1)
        each = [trainer.step(first + at, *pair.float()) for at, pair in enumerate(batches)]
        losses.append(torch.stack(each).mean().item())
        if not math.isfinite(losses[-1]):
            raise FailedTraining("its loss diverged")
        if checkpoint and time.monotonic() - saved >= CHECKPOINT_SECONDS:
            state = losses, trainer.modules.state_dict(), trainer.optimizer.state_dict()
            torch.save(state, partial := checkpoint.with_suffix(".partial"))
            partial.replace(checkpoint)
            saved = time.monotonic()
        advance(steps)
    return trainer.network.export(), losses
