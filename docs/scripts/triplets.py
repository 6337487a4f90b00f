"""Draw the README's picture from the demo: `python -m docs.scripts.triplets out`."""

import sys
from pathlib import Path

from bapps.loading.examples import examples
from bapps.loading.sheet import contact_sheet
from bapps.store.folder import Store

PICTURE = Path(__file__).parents[1] / "images" / "triplets.png"
SHOWN = {
    "2afc/train/traditional": [6, 0, 2],
    "2afc/train/cnn": [1, 6, 5],
    "2afc/val/superres": [0, 7, 5],
}

if __name__ == "__main__":
    store = Store(sys.argv[1])
    bands = {subset: examples(store.rows(subset), rows) for subset, rows in SHOWN.items()}
    PICTURE.write_bytes(contact_sheet(bands, across=3))
