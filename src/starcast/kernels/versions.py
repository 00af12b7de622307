"""Importing one version of the kernels. Numba and Triton are only imported when used."""

from importlib import import_module
from typing import Any

_MODULES = {"torch": "reference", "numba": "cpu", "triton": "cuda"}


def load(name: str, solver: str) -> Any:
    """The module with one solver's kernels."""
    return import_module(f"starcast.kernels.{_MODULES[name]}_{solver}")
