"""The loops' tests again, at the width of vector that this machine does not choose."""

import os
import subprocess
import sys
from pathlib import Path

from _bapps_common.lanes import FEATURES, LANES


def test_the_other_width():
    own = [f"+{name}" for name in sorted(FEATURES) if not name.startswith(("avx512", "avx10"))]
    # Named and then withdrawn, AVX-512 chooses wide vectors, which LLVM builds from narrow ones.
    features = [*own, "+avx512f", "-avx512f"] if LANES == 16 else [*own, "-avx512f"]
    program = (
        "import sys, pytest; from _bapps_common.lanes import LANES;"
        f"assert LANES == {48 - LANES}; sys.exit(pytest.main(sys.argv[1:]))"
    )
    tests = [
        str(Path(__file__).with_name(name)) for name in ("test_network.py", "test_features.py")
    ]
    done = subprocess.run(
        [sys.executable, "-c", program, *tests, "-x", "-k", "equal or needed or dists"],
        env=os.environ | {"NUMBA_CPU_FEATURES": ",".join(features)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
