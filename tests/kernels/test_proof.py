"""The check that lets Triton run on a card, and what is done with its verdict."""

import json
import subprocess

import pytest
import torch
from backends import CARD, linux_only

from starcast import StarcastError, kernels
from starcast.cli.main import main
from starcast.kernels import proof, reference_sgd, verdict

pytestmark = linux_only
SIZE = proof.RATINGS if CARD.type == "cuda" else 200
pretended = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the pretend card")


def test_sound_kernels_pass():
    proof.check_gibbs(problem := proof.Planted(SIZE, 8, CARD))
    proof.check_sgd(problem, True, 0.01)


def test_faulty_kernels_fail(monkeypatch):
    problem, joint = proof.Planted(SIZE, 8, CARD), reference_sgd.JointTable.step
    monkeypatch.setattr(kernels.load("triton", "gibbs"), "update_rows", lambda *_: None)
    with pytest.raises(StarcastError, match="a Gibbs update at rank 8 differs"):
        proof.check_gibbs(problem)

    def racing(*arguments):
        """Every other update is lost."""
        with monkeypatch.context() as patch:
            patch.setattr(
                reference_sgd.JointTable,
                "step",
                lambda self, p, t, r: joint(self, p[::2], t[::2], r),
            )
            reference_sgd.sgd_pass(*arguments)

    monkeypatch.setattr(kernels.load("triton", "sgd"), "sgd_pass", racing)
    with pytest.raises(StarcastError, match="an SGD pass at rank 8 differs"):
        proof.check_sgd(proof.Planted(20 * SIZE, 8, CARD), False, 0)


@pytest.fixture
def checks(card, monkeypatch):
    """The exit codes and the last lines that the check's process is to give, in turn."""
    answers = []

    def answer(command, **_):
        code, line = answers.pop(0)
        return subprocess.CompletedProcess(command, code, line, line)

    monkeypatch.setattr(kernels, "verdict_on", verdict.verdict_on)
    monkeypatch.setattr(verdict, "_known", {})
    monkeypatch.setattr(verdict, "subprocess", type("", (), vars(subprocess) | {"run": answer}))
    return answers


def resolved():
    """As a new process would."""
    verdict._known.clear()
    return kernels.resolve("auto", torch.device("cuda", 0))


@pretended
def test_a_verdict_holds_until_the_card_or_a_version_changes(checks, monkeypatch, caplog):
    checks += [(0, "{}"), (1, "Traceback\nan SGD pass differs")]
    assert (resolved(), resolved(), len(checks)) == ("triton", "triton", 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "another")
    assert (resolved(), resolved(), checks) == ("torch", "torch", [])
    assert (
        caplog.text.count(
            "plain PyTorch kernels, since the Triton kernels failed their check (an SGD"
        )
        == 1
    )
    assert kernels.resolve("triton", torch.device("cuda", 0)) == "triton"


@pretended
def test_a_busy_card_is_checked_again_and_an_old_one_never(checks, monkeypatch):
    checks += [(1, "CUDA out of memory"), (0, "{}")]
    assert (resolved(), resolved()) == ("torch", "triton")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert resolved() == "torch"
    with pytest.raises(StarcastError, match=r"compute capability 8\.0"):
        kernels.resolve("triton", torch.device("cuda", 0))


@pretended
def test_the_check_runs_in_a_process_of_its_own(card):
    """That process has no card, pretend or real."""
    assert "failed their check" in verdict.verdict_on(torch.device("cuda", 0), afresh=True).fault


@pretended
def test_doctor(checks, monkeypatch, capsys):
    monkeypatch.setattr(proof, "RATINGS", 2000)
    checks += [(0, json.dumps({"sgd": {"triton": 0.001, "torch": 0.02}})), (1, "no C compiler")]
    main(["doctor"])
    shown = capsys.readouterr().out
    assert "card: pretend card" in shown and "triton 1.0 ms, torch 20.0 ms" in shown
    assert "takes numba" in shown and shown.endswith("auto takes the GPU\n")
    main(["doctor"])
    assert (
        "takes torch, since the Triton kernels failed their check (no C" in capsys.readouterr().out
    )
    assert resolved() == "torch"
