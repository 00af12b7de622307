import os
import subprocess
import sys
from pathlib import Path


def test_no_numba_kernel_leaves_its_arrays(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    # Memory that a kernel reads without having written it is then never zero.
    checked["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=190"
    command = [sys.executable, Path(__file__).with_name("bounded.py")]
    done = subprocess.run(command, env=os.environ | checked, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
