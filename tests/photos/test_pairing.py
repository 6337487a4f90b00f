import pytest

from bapps import BappsError
from bapps.photos.pairing import pair_names


def named(pattern, keys):
    return [pattern.format(key) for key in keys]


@pytest.mark.parametrize("count", [1, 3, 12])
@pytest.mark.parametrize(
    ("truth", "output"),
    [
        ("{}.png", "{}.JPG"),
        ("a{}.jpg", "A{}.jpg.png"),
        ("{}.png", "{}_x2.png"),
        ("{:04}.png", "{:04}x4_SwinIR.png"),
        ("img_{:03}_SRF_4_HR.png", "img_{:03}_SRF_4_SRCNN.png"),
        ("norain-{}.png", "rain-{}.png"),
        ("{}_real_B.png", "{}_fake_B.png"),
        ("r_{}.png", "r_{:03}.png"),
        ("r_{}.png", "{:05}.png"),
        ("gt_{}.png", "pred_{}.webp"),
        ("{}_GT_SRGB.PNG", "{}_NOISY_SRGB.PNG"),
        ("photo ({}).jpg", "photo ({})_upscayl_4x_realesrgan-x4plus.png"),
        ("scene{}/a.png", "scene{}/restored_a.png"),
        ("caf\xe9{}.png", "cafe\u0301{}_out.png"),
    ],
)
def test_the_namings_of_real_tools_pair_in_either_order(truth, output, count):
    truths, outputs = (named(pattern, range(7, 7 + count)) for pattern in (truth, output))
    assert pair_names(truths, outputs[::-1]) == dict(zip(truths, outputs, strict=True))
    assert pair_names(outputs, truths) == dict(zip(outputs, truths, strict=True))


@pytest.mark.parametrize(
    "expected",
    [
        {"a.png": "a.png", "a.jpg": "a.jpg", "deep/B.png": "deep/b.JPG"},
        {"a.png": "a.png.png", "a.jpg": "a.jpg.png"},
        {"a.png": "a_out.png", "a_1.png": "a_1_out.png"},
        {"baby.png": "babyx4.png", "lady.png": "ladyx4.png"},
        {"s0.5.png": "s0.5_out.png", "s0.05.png": "s0.05_out.png"},
        {"1_2.png": "1_2_x2.png", "2_1.png": "2_1_x2.png", "2.png": "2_x2.png"},
        # Folders that mix namings.
        {"a.png": "a_out.png", "b.png": "b.png.png", "c.png": "c.png"},
        {"a.png": "a_out.png", "b.png": "b_SR.png", "c.png": "restored_c_x4.png"},
        {"a.png": "a_SwinIR.png", "b.png": "b_SwinIR.png", "c.png": "c.png"},
        {"a_HR.png": "a_SR.png", "b_gt.png": "b.png"},
        {"a.png": "a.png", "a_1.png": "a_1_out.png"},
    ],
)
def test_similar_names_are_kept_apart(expected):
    assert pair_names(expected, reversed(expected.values())) == expected


@pytest.mark.parametrize(
    ("truths", "outputs", "paired"),
    [
        ("img1", "img12", ""),
        ("x/a", "y/a_out", ""),
        ("cat dog", "black_cat dog", "dog"),
        ("1 2 3", "1_v2 3_v2 4_v2", "1 3"),
        ("1 2 3", "1_rec 2_rec 3_input", "1 2"),
        ("1 2 3", "a b plot_2", ""),
        ("a b c", "a b c a_copy", "a b c"),
        ("a b c", "a b c_gt", "a b"),
        ("0 1 2", "1 2 plot_3", "1 2"),
        ("1_clean 2_clean cover", "1_rain 2_rain grid", "1_clean 2_clean"),
        ("1 2 3 4 5", "1_0.2 2_0.1 3_0.3 4_0.4 5_0.5", ""),
        ("r_0 r_0_depth r_1 r_1_depth", "r_0 r_1", "r_0 r_1"),
        ("cat_1 cat_2 dog_1 dog_2", "cat_1_out cat_2_out", "cat_1 cat_2"),
        ("cat_1_gt cat_2_gt", "cat_1_sr cat_2_sr dog_1_sr dog_2_sr", "cat_1_gt cat_2_gt"),
    ],
)
def test_files_without_a_partner_are_left_out(truths, outputs, paired):
    found = pair_names(*(named("{}.png", names.split()) for names in (truths, outputs)))
    assert list(found) == named("{}.png", paired.split())


@pytest.mark.parametrize(
    ("truths", "outputs", "pattern", "last"),
    [
        ("1 2 3", "1_input 2_input 3_input 1_rec 2_rec", "{}_rec", "2_rec"),
        ("1 2 3", "1_input 2_input 3_input 1_rec", "{}_rec", "1_rec"),
        ("1 2 3", "1 2 3 1_rec 2_rec", "{}_rec", "2_rec"),
        ("1 2", "1_sr 2_sr 1_bicubic_sr 2_bicubic_sr", "{}_bicubic_sr", "2_bicubic_sr"),
        ("a", "a_out a_x4", "{}_x4", "a_x4"),
        ("1_gt 2_gt 1_mask 2_mask", "1_out 2_out", "{}_mask={}_out", "2_out"),
        ("1_gt 2_gt extra", "1 2 pred_1 pred_2", "{}_gt=pred_{}", "pred_2"),
        ("1 2 1_gt 2_gt", "1_out 2_out", "{}_gt={}_out", "2_out"),
        ("f1 f2 f3", "o0 o1 o2", "f{}=o{}", "o2"),
        ("1 2 3 4 5 6 7 8 9", "00000 00001 00002", "{}", "00002"),
        ("a/r_1 a/r_2 b/r_1 b/r_2", "a/r_0 a/r_1 b/r_0 b/r_1", "{}", "b/r_1"),
    ],
)
def test_two_readings_are_refused_with_a_pattern_that_decides(truths, outputs, pattern, last):
    folders = [named("{}.png", names.split()) for names in (truths, outputs)]
    with pytest.raises(BappsError) as refusal:
        pair_names(*folders)
    assert f"--pattern '{pattern}'" in str(refusal.value)
    assert list(pair_names(*folders, pattern).values())[-1] == f"{last}.png"


def test_two_files_of_one_name_are_refused():
    with pytest.raises(BappsError, match=r"both a.jpg and a.png pair with a.webp"):
        pair_names(["a.png", "a.jpg"], ["a.webp"])


@pytest.mark.parametrize(
    ("pattern", "truth", "output"),
    [
        ("{}_psnr=*", "img_1.png", "img_1_psnr=28.31.png"),
        ("{}_*", "img_1.png", "img_1_0.8_0.2.jpg"),
        ("*_{}", "img_1.png", "step_91_img_1.jpg"),
        ("{}_*={}_*", "img_1_GT_SRGB.png", "img_1_NOISY_SRGB.png"),
        ("*_{}.jpg", "img_1.png", "91_img_1.jpg"),
        ("{}/sharp/{}={}/blur/{}", "x/sharp/1.png", "x/blur/1.png"),
        ("*/{}", "baby.png", "any/baby.png"),
    ],
)
def test_a_pattern_serves_where_no_rule_fits(pattern, truth, output):
    assert pair_names([truth], [output, "other.png"], pattern) == {truth: output}


def test_a_pattern_needs_its_shared_part():
    with pytest.raises(BappsError, match=r"needs \{\} for the part that two names share"):
        pair_names(["1.png"], ["1_rec.png"], "*_rec")


def test_a_pairing_says_its_rule_and_shows_one_pair(capsys):
    pair_names(["a_HR.png", "b_HR.png", "c_HR.png"], ["a_SR.png", "b_SR.png"])
    said = "paired 2 of 3 by the pattern '{}_HR={}_SR', such as a_HR.png with a_SR.png\n"
    assert capsys.readouterr().err == said
    pair_names(["a.png", "b.png"], ["a.png", "b_out.png"])
    assert capsys.readouterr().err.splitlines() == [
        "paired 1 of 2 by equal names, such as a.png with a.png",
        "paired 1 of 2 by the pattern '{}_out', such as b.png with b_out.png",
    ]
