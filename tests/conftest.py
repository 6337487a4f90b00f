import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, so each keeps to one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Many tests set a cache of their own, in which every loop would be compiled again.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/numba"))
# Neither library may call home.
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
# The `lpips` package loads its own weights in a way that new versions of torch refuse.
os.environ.setdefault("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")

pytest_plugins = ["tests.triplets"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("BAPPS_TEST_DATA", Path(__file__).parents[2] / "shared"))
os.environ.setdefault("BAPPS_WEIGHTS", str(SHARED / "weights"))


def needed(path):
    """Other people's data is not in the repository: skip without it, but never in CI."""
    if not Path(path).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is absent")
    return Path(path)


def sockets_of(process, kind="inet"):
    """psutil renamed this method in version 6."""
    return (getattr(process, "net_connections", None) or process.connections)(kind)


@pytest.fixture(autouse=True)
def own_modules(monkeypatch):
    """Loading a user's file makes its folder importable. The next test must not find it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    sys.modules.pop("mine", None)


@pytest.fixture(scope="session")
def shared():
    needed(SHARED / "data" / "kodak")  # A folder of this name may be someone else's.
    return SHARED


@pytest.fixture(scope="session")
def kodak(shared):
    return shared / "data" / "kodak"


@pytest.fixture(scope="session")
def cli():
    """Run `bapps` as a user would. Unless `fails` is set, it must succeed; never a traceback."""

    def run(*arguments, fails=False, **options):
        command = [sys.executable, "-m", "bapps", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert (result.returncode != 0) == fails, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def make_store():
    """Write a dataset from `{subset: {column: N×H×W×3}}`; a `judge` or `same` column labels it."""
    import numpy as np

    from bapps.store.drafts import claim
    from bapps.store.folder import Store
    from bapps.store.index import Subset
    from bapps.store.labels import HUMAN, Labels
    from bapps.store.shards import write_shard

    def make(root, subsets, shard_rows=16):
        with claim(Path(root)) as draft:
            for subset, columns in subsets.items():
                count, size = len(columns["p0"]), columns["p0"].shape[1:3]
                names = [f"{row:06d}" for row in range(count)]
                entry = draft.index.subsets[subset] = Subset(
                    size=size, view="native", source="test"
                )
                for start in range(0, count, shard_rows):
                    rows = slice(start, start + shard_rows)
                    with write_shard(draft.root, subset, str(start), names[rows], size) as writer:
                        writer.append({column: values[rows] for column, values in columns.items()})
                    entry.shards.append(writer.shard)
                for column in columns.keys() & {"judge", "same"}:
                    values, votes = np.asarray(columns[column]), np.zeros(count, int)
                    labels = Labels(np.array(names, bytes), values, votes, "test data")
                    draft.store.write_labels(HUMAN, subset, labels)
            draft.commit()
        return Store(root)

    return make
