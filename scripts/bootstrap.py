"""Sets up .venv, then trains the demo or runs every check. Needs only Python.

python3 scripts/bootstrap.py demo
python3 scripts/bootstrap.py test
"""

import argparse
import os
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
TESTED_TORCH = "torch==2.16.0"
STEPS = {
    "demo": ["starcast train"],
    "test": ["ruff check", "ruff format --check", "mypy", "lint-imports", "pytest -n 2"],
}


def call(program: str, *words: str) -> int:
    return subprocess.run([BIN / program, *words], cwd=ROOT).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=STEPS)
    task = parser.parse_args().task
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # what is imported must be compiled only once
    if not BIN.exists():
        venv.create(BIN.parent, with_pip=True)
    print("Installing into .venv; the first time takes a few minutes.", flush=True)
    failed = call(
        "python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-compile",  # most of these libraries' files are never imported
        TESTED_TORCH,
        "-e",
        ".[test]" if task == "test" else ".",
    )
    if failed:
        sys.exit(failed)
    with ThreadPoolExecutor() as pool:  # side by side, since mypy takes one core for a minute
        codes = list(pool.map(lambda step: call(*step.split()), STEPS[task]))
    if any(codes):
        sys.exit(
            f"Failed: {', '.join(s for s, code in zip(STEPS[task], codes, strict=True) if code)}"
        )
    if task == "demo":
        activate = r".venv\Scripts\activate" if os.name == "nt" else "source .venv/bin/activate"
        print(f"To have these commands on your path, first run: {activate}")


if __name__ == "__main__":
    main()
