"""Draw the contact sheet from a build of `modern`: `python -m docs.scripts.modern_sheet out`."""

import io
import sys
from pathlib import Path

from PIL import Image

from bapps.loading.examples import examples
from bapps.loading.sheet import contact_sheet
from bapps.store.folder import Store

PICTURE = Path(__file__).parents[1] / "images" / "modern.webp"
# Each is from another tile, and so has other recipes.
ROWS = [20, 72, 104]

if __name__ == "__main__":
    store = Store(sys.argv[1])
    names = [f"2afc/val/{name}" for name in ("vae", "codecs", "realesrgan_mild", "modern")]
    sheet = contact_sheet({name: examples(store.rows(name), ROWS) for name in names}, across=3)
    Image.open(io.BytesIO(sheet)).save(PICTURE, lossless=True)
