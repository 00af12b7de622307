import os
import subprocess
import sys
from pathlib import Path

import pytest
from backends import linux_only


@linux_only
@pytest.mark.parametrize("capability", ["80", "90"])
def test_triton_kernels_compile_to_machine_code(capability, tmp_path):
    # A process of its own, because this one may have imported the kernels for the interpreter.
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_for_cards.py")
    done = subprocess.run(
        [sys.executable, script, capability], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    sizes = dict(line.split() for line in done.stdout.splitlines())
    assert sizes.keys() == {
        *("run_users", "dot_pieces", "sum_pieces", "draw_rows", "sum_rows", "step_gaps"),
        *(f"{verb}_values" for verb in ("add", "multiply", "draw", "shift")),
    }
    assert all(int(size) > 1000 for size in sizes.values())
