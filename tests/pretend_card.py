"""A CUDA card for a PyTorch that has none.

Tensors stay in the host's memory, and their storages are marked with a card's number. Operations
keep CUDA's rules of placement, and the marked bytes are counted. It cannot show what is inside a
CUDA kernel, a backward pass, or NCCL.
"""

import weakref
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import lightning.pytorch  # noqa: F401 (it must see the real machine when it is imported)
import torch
import torch._dynamo
from torch import Tensor
from torch.overrides import TorchFunctionMode

UNCHECKED = {
    *("__set__", "_parse_to", "device", "backward", "untyped_storage", "__reduce_ex__"),
    *("_has_compatible_shallow_copy_type", "__repr__", "__format__"),
}
FIRST_DECIDES = {"copy_", "view_as", "expand_as", "__deepcopy__"}
INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}
PRODUCTS = {"mm", "bmm", "addmm", "matmul", "__matmul__", "mv", "dot"}
_Generator, _save = torch.Generator, torch.save


def card_of(tensor):
    """None on the host."""
    if type(tensor) not in (Tensor, torch.nn.Parameter):
        return None
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "card", None)


def tensors_in(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for own in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(own)


class Card(TorchFunctionMode):
    """`peak` is the most bytes that were on the cards at once."""

    def __init__(self):
        super().__init__()
        self.live = self.peak = self.current = 0
        self.fault = None  # what every operation on the card raises

    def number(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type != "cuda":
            return None
        return self.current if device.index is None else device.index

    def placed(self, value, card):
        for tensor in tensors_in(value) if card is not None else ():
            if self.fault:
                raise RuntimeError(self.fault)
            if card_of(tensor) is None:
                storage = tensor.untyped_storage()
                storage.card = card
                self._count(storage.nbytes())
                weakref.finalize(storage, self._count, -storage.nbytes())
        return value

    def _count(self, size):
        self.live += size
        self.peak = max(self.peak, self.live)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name in UNCHECKED:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        card = self._common_card(name, args, kwargs)
        if card is not None and name in ("numpy", "__array__"):
            raise TypeError("can't convert a CUDA tensor to numpy")
        if card is not None and name in PRODUCTS and not args[0].is_floating_point():
            raise RuntimeError(f"{name} is not implemented for integers on CUDA")
        copied = False
        if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            before, card = card, self.number(kwargs["device"])
            kwargs["device"], copied = "cpu", name == "as_tensor" and card != before
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "card", None) != card:
            raise RuntimeError(f"{name}: the generator is on another device")
        result = function(*args, **kwargs)
        return self.placed(result.clone() if copied else result, card)

    def _attribute(self, getter, tensor):
        card, name = card_of(tensor), getattr(getter.__self__, "__name__", "")
        if card is not None and name in ("device", "is_cuda", "is_cpu"):
            return torch.device("cuda", card) if name == "device" else name == "is_cuda"
        return self.placed(getter(tensor), card)

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        before, kind = card_of(tensor), tensor.dtype
        card = None if name == "cpu" else self.current
        if name == "to":
            device, asked, *_ = torch._C._nn._parse_to(*args, **kwargs)
            card, kind = self.number(device) if device else before, asked or kind
            card = card_of(args[0]) if args and isinstance(args[0], Tensor) else card
        return self.placed(tensor.to(kind, copy=copy or card != before), card)

    def _common_card(self, name, args, kwargs):
        """Where the result lies. A host tensor without dimensions may stand for a number."""
        given = list(tensors_in((args, kwargs)))
        cards = {card_of(own) for own in given}
        if cards <= {None} or name in FIRST_DECIDES:
            return card_of(given[0]) if given else None
        own = card_of(given[0])
        if name in INDEXING:  # indices may lie on the host, and a slice may be set from anywhere
            indices = list(tensors_in(args[1]))
            wrong = [t for t in indices if t.dim() and card_of(t) not in (None, own)]
            wrong += [t for t in tensors_in(args[2:]) if indices and t.dim() and card_of(t) != own]
        else:
            own = max(cards - {None})
            in_place = name.endswith("_") and (name.startswith("__i") or not name.endswith("__"))
            wrong = [
                t
                for t in given
                if card_of(t) != own
                and (t.dim() or card_of(t) is not None or (in_place and t is args[0]))
            ]
        if wrong:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        return own


@contextmanager
def pretend_card(count=1):
    card = Card()

    class Generator(_Generator):
        def __new__(cls, device="cpu"):
            (generator := super().__new__(cls)).card = card.number(device)
            return generator

        def __init__(self, device="cpu"):
            pass

    def save(value, *args, **kwargs):
        assert {card_of(own) for own in tensors_in(value)} <= {None}, "a CUDA tensor was saved"
        _save(value, *args, **kwargs)

    answers = {
        "is_available": True,
        "device_count": count,
        "get_device_name": "pretend card",
        "get_device_capability": (9, 0),
        "get_rng_state": torch.zeros(1),
        "is_current_stream_capturing": False,
        "is_bf16_supported": True,
        **dict.fromkeys(("synchronize", "empty_cache", "set_rng_state", "manual_seed_all")),
    }
    stubs = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    stubs["current_device"] = lambda: card.current
    stubs["set_device"] = lambda device: setattr(card, "current", card.number(device))
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **stubs))
        stack.enter_context(patch.multiple(torch, Generator=Generator, save=save))
        # Optimizers and NCCL would ask the driver, which is not there.
        stack.enter_context(patch("torch.accelerator.current_accelerator", lambda *_, **__: None))
        stack.enter_context(patch("torch.distributed.is_nccl_available", lambda: False))
        yield stack.enter_context(card)
