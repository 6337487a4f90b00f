import io

import numpy as np
import pytest
from PIL import Image

from distortions import SpecError, Stream, from_spec, get
from distortions.registry import OPERATORS

CODECS = ["avif", "webp", "jxl"]


@pytest.mark.parametrize("codec", CODECS)
def test_the_file_has_the_rate_asked_for_even_below_the_lowest_quality(codec, photo):
    operator, errors = OPERATORS[f"{codec}_at_rate"], []
    header = len(operator.encode(np.full((8, 8, 3), 128, np.uint8), 0))
    for bpp in (0.12, 0.6, 2):
        bits = 8 * (len(operator.file(photo, bpp)) - header)
        assert bits / (photo.size / 3) == pytest.approx(bpp, rel=0.1)
        errors.append(
            np.abs(get("codecs", codecs=codec, bpp=bpp)(photo) - photo.astype(int)).mean()
        )
    assert errors[0] > errors[1] > errors[2]


@pytest.mark.parametrize("codec", ["avif", "webp"])
def test_the_result_is_what_the_file_decodes_to(codec, photo):
    with Image.open(io.BytesIO(OPERATORS[f"{codec}_at_rate"].file(photo, 1))) as decoded:
        assert decoded.format == codec.upper()
        assert np.array_equal(get(f"{codec}_at_rate", bpp=1)(photo), decoded)


@pytest.mark.parametrize("codec", CODECS)
def test_any_size_works(codec, photo):
    for image in (photo[:1, :1], photo[:37, :53]):
        assert get(f"{codec}_at_rate", bpp=0.1)(image).shape == image.shape


def test_the_sides_share_a_rate_and_differ_in_codec():
    preset = from_spec(get("codecs", (0.2, 0.8), codecs=CODECS).spec())
    pairs = [[side.steps[0] for side in preset.draw_pair(Stream(row))] for row in range(60)]
    assert all(first.values == second.values for first, second in pairs)
    assert len({(first.op, second.op) for first, second in pairs if first.op != second.op}) == 6
    assert all(first.op != second.op for first, second in pairs)
    assert len({first.values for first, _ in pairs}) > 50
    assert preset.tile_side == 256


def test_only_jpeg_xl_is_inexact():
    tolerances = {codec: get("codecs", codecs=codec).sample(0).tolerance for codec in CODECS}
    assert [codec for codec, tolerance in tolerances.items() if tolerance] == ["jxl"]


def test_wrong_options_are_named():
    with pytest.raises(SpecError, match="codecs: unknown value 'webb'; did you mean 'webp'"):
        get("codecs", codecs=["avif", "webb"])
    with pytest.raises(SpecError, match="severity: has no effect, since bpp is given"):
        get("codecs", 0.5, bpp=1)
