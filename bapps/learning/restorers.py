"""Train the shipped restorers again: `python -m bapps.learning.restorers CID22 OUT [NAME...]`.

CID22 is the folder of that set's 209 training photos. Each network takes about a minute on
one core. Networks do not depend on each other, so several commands can share the names.
"""

from pathlib import Path
from typing import Annotated

import typer

from bapps._support.console import progress
from bapps._support.devices import choose_device
from bapps._support.errors import BappsError, unknown
from bapps.learning.zoo import read_training_photos, vgg_loss
from bapps.photos.finding import find_photos
from generators.networks.settings import RESTORERS
from generators.zoo_training import FolderTrainer

HELD_OUT_PHOTOS, TRAINING_PHOTOS = 8, 160
"""The first photos by name only measure, and the next ones train."""


def train_restorers(
    photos: Path, out: Path, names: Annotated[list[str] | None, typer.Argument()] = None
) -> None:
    restorers = {settings.name: settings for settings in RESTORERS}
    for name in names or ():
        if name not in restorers:
            raise BappsError(unknown("restorer", name, restorers))
    paths = find_photos(photos)[: HELD_OUT_PHOTOS + TRAINING_PHOTOS]
    training, held_out = read_training_photos(paths[::-1], HELD_OUT_PHOTOS)
    device = str(choose_device(None))
    trainer = FolderTrainer(out, training, held_out, vgg_loss(device), device)
    for name in names or restorers:
        with progress(f"Training {name}, steps", restorers[name].learning.steps) as advance:
            trainer.train_one(restorers[name], advance)


if __name__ == "__main__":
    typer.run(train_restorers)
