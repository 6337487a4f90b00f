import pytest

from bapps._support.errors import BappsError
from bapps.study.settings import read_settings

PROLIFIC = "https://app.prolific.com/submissions/complete"


def test_a_file_saved_on_windows_with_options_on_top(tmp_path):
    text = '\ufeffvotes = 4\r\nconsent = """\r\nGrüß\r\n\r\nGott"""\r\n[jnd]\r\npractice = 2\r\n'
    (path := tmp_path / "study.toml").write_bytes(text.encode())
    settings = read_settings(path, votes=7, trials=30)
    assert (settings.consent, settings.votes) == ("Grüß\n\nGott", 7)
    assert (settings.jnd.practice, settings.jnd.trials, settings.two_afc.trials) == (2, 30, 30)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("concent = 'x'", "did you mean 'consent'"),
        ("[2AFC]\ntrials = 3", "did you mean '2afc'"),
        ("[jnd]\nexposure = 3", "'exposure'; did you mean 'exposure_ms'"),
        ("min_pass = 80", "min_pass: .* not 80"),
        ("[2afc]\ntrials = 0", "trials: .* not 0"),
        ("completion_url = 'javascript:void(0)'", "must start with https://"),
        ("mturk_origins = []", "unknown key 'mturk_origins'"),
        (f"completion_url = '{PROLIFIC}?cc={{code}}'", "without the study's code"),
        (f"completion_url = '{PROLIFIC}'", "without the study's code"),
        (f"completion_url = '{PROLIFIC}?cc=A1'\ncompletion_code = 'B2'", "holds 'A1'"),
        ("title = Pictures", "is not TOML"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    (path := tmp_path / "study.toml").write_text(text)
    with pytest.raises(BappsError, match=message):
        read_settings(path)


@pytest.mark.parametrize(
    "settings",
    [
        {"completion_url": f"{PROLIFIC}?cc=C1A2B3"},
        {"completion_url": f"{PROLIFIC}?cc={{code}}", "completion_code": "C1A2B3"},
    ],
)
def test_everyone_gets_the_code_that_prolific_knows(start, settings):
    completion = start(trials=1, **settings).take_part("ada")["completion"]
    assert completion == {"code": "C1A2B3", "url": f"{PROLIFIC}?cc=C1A2B3"}
