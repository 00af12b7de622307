import os

import pytest
import torch
from hypothesis import settings

# Without a card the Triton kernels run in Triton's interpreter; this must precede their import.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STARCAST_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
