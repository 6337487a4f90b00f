import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from skimage import data

import bapps
from bapps.photos.reading import decode, measure
from tests.conftest import needed

JXL = "/usr/share/libjxl-testdata/external"
CAT = data.chelsea()[100:160, 150:240]


def difference(a, b):
    return np.abs(a.astype(int) - b.astype(int))


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def prophoto_profile():
    """A minimal ICC profile from ROMM RGB's published primaries and gamma."""

    def xyz(*values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(v * 65536) for v in values))

    curve = b"curv\0\0\0\0" + struct.pack(">IHH", 1, 461, 0)
    tags = dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), (xyz(*c) for c in PROPHOTO_TO_XYZ.T), strict=True))
    tags |= {b"wtpt": xyz(0.9642, 1, 0.8249), b"rTRC": curve, b"gTRC": curve, b"bTRC": curve}
    table, body = struct.pack(">I", len(tags)), b""
    for name, tag in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(tag))
        body += tag
    size = struct.pack(">I", 128 + len(table) + len(body))
    header = size + b"\0" * 4 + b"\2\x10\0\0mntrRGB XYZ " + b"\0" * 12 + b"acsp" + b"\0" * 28
    return (header + xyz(0.9642, 1, 0.8249)[8:]).ljust(128, b"\0") + table + body


PROPHOTO_TO_XYZ = np.array([[0.7977, 0.1352, 0.0313], [0.2880, 0.7119, 0.0001], [0, 0, 0.8249]])
SRGB_TO_XYZ = np.array(
    [[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]]
)


def as_prophoto(pixels):
    """By the definitions of both spaces, on [0, 1]."""
    encoded = pixels / 255
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    return (linear @ (np.linalg.inv(PROPHOTO_TO_XYZ) @ SRGB_TO_XYZ).T).clip(0, 1) ** (256 / 461)


@pytest.mark.parametrize("orientation", range(9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
def test_orientation_equals_pillows(tmp_path, suffix, orientation):
    path = tmp_path / f"photo{suffix}"
    Image.fromarray(CAT).save(path, exif=exif(orientation))
    with path.open("rb") as file:
        upright = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    assert upright.size == ((60, 90) if orientation > 4 else (90, 60))
    assert np.array_equal(bapps.read_photo(path), upright)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_orientation_of_16_bit_colour(tmp_path, suffix, orientation):
    path, deep = tmp_path / f"photo{suffix}", CAT.astype(np.uint16) * 257
    if suffix == ".tif":
        tifffile.imwrite(path, deep, extratags=[(0x0112, "H", 1, orientation)])
    else:
        png = cv2.imencode(".png", deep[..., ::-1])[1].tobytes()
        path.write_bytes(png[:33] + png_chunk(b"eXIf", exif(orientation).tobytes()[6:]) + png[33:])
    stored = Image.fromarray(CAT)
    stored.getexif()[0x0112] = orientation
    assert np.array_equal(bapps.read_photo(path), ImageOps.exif_transpose(stored))


@given(st.integers(1, 8), st.integers(0, 40), st.integers(0, 40), st.integers(0, 30))
def test_a_cut_equals_a_crop_of_the_mirrored_whole(orientation, left, top, margin):
    file = io.BytesIO()
    Image.fromarray(CAT).save(file, "PNG", exif=exif(orientation), icc_profile=prophoto_profile())
    photo = decode(file.getvalue(), ".png")
    whole = np.pad(photo.pixels(), ((margin, margin), (margin, margin), (0, 0)), "reflect")
    side = 20 + 2 * margin
    expected = whole[top : top + side, left : left + side]
    assert np.array_equal(photo.cut((left, top, left + 20, top + 20), margin), expected)


def test_16_bit_prophoto_keeps_the_precision_that_8_bits_lose(tmp_path):
    original = data.astronaut()[200:330, 30:160]
    wide, profile = as_prophoto(original), prophoto_profile()
    tifffile.imwrite(
        tmp_path / "deep.tif", np.rint(wide * 65535).astype(np.uint16), iccprofile=profile
    )
    Image.fromarray(np.rint(wide * 255).astype(np.uint8)).save(
        tmp_path / "8.tif", icc_profile=profile
    )
    deep, shallow = (
        difference(bapps.read_photo(tmp_path / n), original) for n in ("deep.tif", "8.tif")
    )
    assert deep.mean() < 0.6 * shallow.mean() < 0.6
    assert np.quantile(deep, 0.99) <= 1


def test_a_linear_rec2020_file_equals_its_published_srgb_twin():
    wide, srgb = (
        bapps.read_photo(needed(f"{JXL}/wesaturate/64px/a2d1un_nkitzmiller_{form}.png"))
        for form in ("2020_g1", "srgb8")
    )
    assert difference(wide, srgb).mean() < 1


def test_an_srgb_profile_changes_nothing(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(CAT).save(tmp_path / "a.png", icc_profile=profile)
    assert np.array_equal(bapps.read_photo(tmp_path / "a.png"), CAT)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_16_bit_grey_is_scaled(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"grey{suffix}"), np.full((4, 5), 32768, np.uint16))
    assert np.array_equal(bapps.read_photo(tmp_path / f"grey{suffix}"), np.full((4, 5, 3), 128))


@pytest.mark.parametrize(
    ("bits", "photometric"), [(8, "miniswhite"), (16, "miniswhite"), (12, "minisblack")]
)
def test_grey_tiffs_that_state_their_own_white(tmp_path, bits, photometric):
    grey = 255 - CAT[..., 1] if photometric == "miniswhite" else CAT[..., 1]
    samples = np.rint(grey / 255 * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", samples, bitspersample=bits, photometric=photometric)
    for white in (None, 4095) if bits < 16 else (None,):
        assert np.array_equal(bapps.read_photo(tmp_path / "a.tif", white=white), CAT[..., [1] * 3])


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.int8([[-128, 127]]), {}, "signed"),
        (
            np.ones((2, 4, 5), np.uint8),
            {"planarconfig": 2, "extrasamples": [2], "photometric": 1, "compression": 8},
            "alpha plane",
        ),
        (
            np.ones((4, 4, 5), np.uint16),
            {"planarconfig": 2, "extrasamples": [1], "photometric": 2},
            "alpha plane",
        ),
    ],
)
def test_tiffs_that_would_be_misread_are_refused(tmp_path, samples, options, message):
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    with pytest.raises(bapps.BappsError, match=message):
        bapps.read_photo(tmp_path / "a.tif")


def test_the_white_of_a_deep_jpeg_2000_stays_white():
    samples = np.tile(np.uint16([[[4095, 2048, 0]]]), (32, 32, 1))
    stored = pytest.importorskip("imagecodecs").jpeg2k_encode(samples, bitspersample=12, level=0)
    assert decode(stored, ".jp2").pixels()[0, 0].tolist() == [255, 128, 0]


@pytest.mark.parametrize(
    ("suffix", "channels"),
    [(".png", 1), (".png", 3), (".png", 4), (".tif", 1), (".tif", 3), (".pgm", 1), (".ppm", 3)],
)
def test_white_scales_12_bit_data_and_underfilled_files_are_noticed(tmp_path, suffix, channels):
    path, levels = tmp_path / f"a{suffix}", np.arange(4096, dtype=np.uint16).reshape(64, 64)
    cv2.imwrite(str(path), np.dstack([levels] * 3 + [levels * 0 + 65535])[..., :channels])
    assert np.array_equal(bapps.read_photo(path, white=4095)[..., 1], np.rint(levels / 4095 * 255))
    small = decode(path.read_bytes(), suffix, 32).shrunk(16)
    assert small.is_underfilled and small.is_grey
    with pytest.raises(bapps.BappsError, match="reach 4095, which is above the stated white"):
        bapps.read_photo(path, white=1023)


def test_white_leaves_other_files_alone_and_must_be_a_level(tmp_path):
    Image.fromarray(CAT // 8).save(tmp_path / "dark.png")
    photo = decode((tmp_path / "dark.png").read_bytes(), ".png", white=4095)
    assert np.array_equal(photo.pixels(), CAT // 8)
    assert not photo.is_underfilled and not photo.is_grey
    for white in (12, 1.0, 4095.5, 65536, "4095"):
        with pytest.raises(bapps.BappsError, match="white is a whole number"):
            bapps.read_photo(tmp_path / "dark.png", white=white)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_transparent_pixels_hide_their_colour(tmp_path, dtype):
    full = np.iinfo(dtype).max
    bgra = np.array([[[0, 0, full, 0], [0, 0, full, full], [0, 0, full, full // 5]]], dtype)
    cv2.imwrite(str(tmp_path / "a.png"), bgra)
    expected = [[[255, 255, 255], [255, 0, 0], [255, 204, 204]]]
    assert bapps.read_photo(tmp_path / "a.png").tolist() == expected


def test_every_unusual_form_equals_opencvs_reading_or_is_refused(shared):
    refused = set()
    for path in (shared / "data" / "photo-variants").glob("*/*.*"):
        try:
            ours = bapps.read_photo(path)
        except bapps.BappsError:
            refused.add(path.name)
            continue
        theirs = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB).astype(float)
        stored = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        with Image.open(path) as image:
            if "icc_profile" in image.info or getattr(image, "is_animated", False):
                assert ours.shape == theirs.shape, path
                continue
            if stored.shape[2:] == (4,):
                alpha = stored[..., 3:] / np.iinfo(stored.dtype).max
                theirs = theirs * alpha + 255 * (1 - alpha)
            elif "transparency" in image.info:  # OpenCV ignores a grey PNG's transparent level.
                theirs[stored == image.info["transparency"] * (17 if image.mode == "L" else 1)] = (
                    255
                )
        assert difference(ours, theirs).max() <= 2, path
    assert refused == {"hpredict_cmyk.tiff", "rgb32f_color.tiff", "testorig12.jpg"}


def write_dng(path):
    """A red-tinted 120×160 mosaic behind a black thumbnail, laid out as cameras do."""
    mosaic = np.tile(np.array([[3000, 800], [800, 800]], np.uint16), (60, 80))
    identity = [v for value in np.eye(3, dtype=int).ravel().tolist() for v in (value, 1)]
    camera = [(50706, "B", 4, (1, 4, 0, 0)), (50708, "s", 0, "Test"), (50721, "2i", 9, identity)]
    camera.append((50728, "2I", 3, (1, 1) * 3))
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    with tifffile.TiffWriter(path) as file:
        file.write(np.zeros((12, 16, 3), np.uint8), subfiletype=1, subifds=1, extratags=camera)
        file.write(mosaic, photometric="cfa", extratags=pattern)


@pytest.mark.parametrize("name", ["photo.dng", "renamed.tif"])
def test_raw_is_developed_at_full_size_or_names_its_extra(tmp_path, monkeypatch, name):
    write_dng(tmp_path / name)
    pixels = bapps.read_photo(tmp_path / name)
    assert pixels.shape == (120, 160, 3)
    assert pixels[60, 80].argmax() == 0
    monkeypatch.setitem(__import__("sys").modules, "rawpy", None)
    with pytest.raises(bapps.BappsError, match="'raw' extra"):
        bapps.read_photo(tmp_path / name)


def test_heic_is_upright(tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    Image.fromarray(CAT).save(tmp_path / "a.heic", quality=95, exif=exif(6).tobytes())
    assert difference(bapps.read_photo(tmp_path / "a.heic"), np.rot90(CAT, -1)).mean() < 3


def test_hdr_without_a_profile_is_refused_not_misread(tmp_path):
    Image.fromarray(CAT).save(tmp_path / "a.avif")
    plain = (tmp_path / "a.avif").read_bytes()
    at = plain.index(b"colrnclx") + 8
    (tmp_path / "a.avif").write_bytes(plain[:at] + struct.pack(">HH", 9, 16) + plain[at + 4 :])
    png = cv2.imencode(".png", CAT)[1].tobytes()
    (tmp_path / "a.png").write_bytes(
        png[:33] + png_chunk(b"cICP", bytes([12, 13, 0, 1])) + png[33:]
    )
    for name in ("a.avif", "a.png"):
        with pytest.raises(bapps.BappsError, match="without an ICC profile"):
            bapps.read_photo(tmp_path / name)


def test_200_megapixels_pass_and_more_than_the_limit_is_refused_from_the_header(recwarn):
    file = io.BytesIO()
    Image.new("L", (16384, 12288), 7).save(file, "JPEG")
    limit = Image.MAX_IMAGE_PIXELS
    assert decode(file.getvalue(), ".jpg").cut((16000, 12000, 16064, 12064)).mean() == 7
    assert (Image.MAX_IMAGE_PIXELS, len(recwarn)) == (limit, 0)
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0))
    with pytest.raises(bapps.BappsError, match="limit of 500 megapixels"):
        measure(b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", b""), ".png")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".bmp"])
def test_a_truncated_file_is_named(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    Image.fromarray(CAT).save(path)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(bapps.BappsError, match=rf"cut{suffix}.*damaged"):
        bapps.read_photo(path)


def test_an_image_far_larger_than_its_file_is_refused_from_the_header():
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 22_000, 22_000, 8, 2, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(bytes(10**6)))
    jpeg = jpeg_of(CAT[:16, :16]).replace(b"\x08\0\x10\0\x10", b"\x08\x55\xf0\x55\xf0")
    for suffix, claim in {".png": png, ".jpg": jpeg}.items():
        with pytest.raises(bapps.BappsError, match="claims 22000×22000 pixels"):
            measure(claim, suffix)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("options", [{}, {"byteorder": ">", "tile": (32, 32)}, {"compression": 8}])
def test_16_bit_tiff_with_separate_planes(tmp_path, channels, options):
    deep = np.dstack([CAT, np.full(CAT.shape[:2], 255)])[..., :channels].astype(np.uint16) * 257
    planar = {"planarconfig": "separate", "photometric": "rgb", **options}
    turned = [(0x0112, "H", 1, 6)]
    tifffile.imwrite(tmp_path / "a.tif", deep.transpose(2, 0, 1), extratags=turned, **planar)
    assert np.array_equal(bapps.read_photo(tmp_path / "a.tif"), np.rot90(CAT, -1))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("block", [b"junk" * 9, b"II*\0\xff\xff", b"MM\0*\0\0\0\x08\0\x40\1\x12"])
def test_an_unreadable_exif_block_is_ignored(tmp_path, suffix, block, recwarn):
    Image.fromarray(CAT).save(tmp_path / f"a{suffix}", exif=b"Exif\0\0" + block, dpi=(72, 72))
    Image.fromarray(CAT).save(tmp_path / f"b{suffix}")
    assert np.array_equal(*(bapps.read_photo(tmp_path / f"{name}{suffix}") for name in "ab"))
    assert not recwarn


def test_a_png_with_megabytes_of_metadata_is_read(tmp_path):
    png = cv2.imencode(".png", CAT[..., ::-1])[1].tobytes()
    xmp = png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b"<a/>" * 400_000))
    for at in (33, len(png) - 12):
        (tmp_path / "a.png").write_bytes(png[:at] + xmp + png[at:])
        assert measure((tmp_path / "a.png").read_bytes(), ".png") == (90, 60)
        assert np.array_equal(bapps.read_photo(tmp_path / "a.png"), CAT)


def jpeg_of(pixels, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("factor", [1, 2, 4, 8])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"subsampling": 1}, {"progressive": True}])
def test_jpeg_at_every_size_equals_pillows(factor, mode, options):
    stored = jpeg_of(data.chelsea()[:299], mode, **options)
    theirs = Image.open(io.BytesIO(stored))
    theirs.draft(None, (451 // factor, 299 // factor))
    ours = decode(stored, ".jpg", theirs.height)
    assert ours.factor == factor
    assert np.array_equal(ours.pixels(), theirs.convert("RGB"))


def test_tiny_jpegs_and_rare_chroma_layouts_equal_pillows():
    rare = [path.read_bytes() for path in needed(JXL).parent.glob("jxl/flower/*q85_[4ra]*.jpg")]
    assert len(rare) > 5
    for stored in (jpeg_of(CAT[:3, :5]), *rare):
        assert np.array_equal(decode(stored, ".jpg").pixels(), Image.open(io.BytesIO(stored)))


@pytest.mark.parametrize("filling", [b"", bytes(6000)], ids=["missing", "zeroed"])
@pytest.mark.parametrize(
    "options", [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}]
)
def test_a_jpeg_damaged_in_its_middle_is_refused(filling, options):
    sound = jpeg_of(data.astronaut(), quality=95, **options)
    for at in range(30_000, 80_000, 5000):
        with pytest.raises(bapps.BappsError, match="damaged"):
            decode(sound[:at] + filling + sound[at + 6000 :], ".jpg", 128)


def test_a_damaged_jpeg_that_a_dataset_already_uses_gives_the_pixels_that_pillow_gave():
    sound = jpeg_of(data.astronaut())
    damaged = sound[:9000] + sound[15_000:]
    ours = decode(damaged, ".jpg", lenient=True).pixels()
    assert np.array_equal(ours, Image.open(io.BytesIO(damaged)))


def test_the_oddities_of_sound_jpegs_are_no_damage():
    product = np.full((1024, 1024, 3), 255, np.uint8)
    product[:60, :90] = CAT
    sound = jpeg_of(product, optimize=True)
    assert bytes(1000) in sound
    body, end = sound[:-2], sound[-2:]
    stray_in_header = sound[:20] + b"\0" * 40 + sound[20:]
    for odd in (
        body + b"twelve bytes" + end,
        body + bytes(900) + end,
        sound + b"video",
        stray_in_header,
    ):
        assert np.array_equal(decode(odd, ".jpg").pixels(), Image.open(io.BytesIO(sound)))
