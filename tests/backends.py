"""Every version of the kernels, with the device it is tested on."""

import sys

import pytest
import torch

CARD = torch.device("cuda" if torch.cuda.is_available() else "cpu")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Triton only runs on Linux")
BACKENDS = [
    pytest.param("numba", torch.device("cpu"), id="numba"),
    pytest.param("torch", CARD, id="torch"),
    pytest.param("triton", CARD, id="triton", marks=linux_only),
]
