"""Tensors as the memory that the engine reads and writes."""

from __future__ import annotations

import ctypes
from typing import Any, Callable, Sequence

import torch
from torch import Tensor


class _Bytes(ctypes.c_char * 2**47):  # type: ignore[misc]
    """One type for tensors of every size, since making a type takes longer than a call. It keeps a storage alive."""

    __slots__ = ("owner",)


# All memory but the first bytes, as numbers of each common type. Slicing that is quicker than making a view.
_FIRST_ADDRESS = 8
_MEMORY: Any = memoryview((ctypes.c_char * 2**62).from_address(_FIRST_ADDRESS)).cast("B")
_NUMBERS: dict[Any, memoryview] = {
    dtype: _MEMORY.cast(letter)
    for dtype, letter in ((torch.float32, "f"), (torch.float64, "d"), (torch.int64, "q"), (torch.int32, "i"))
}


def borrow_numbers(tensor: Tensor) -> memoryview | None:
    """The elements of an ordinary tensor, or None for any other. The view does not keep the tensor alive."""
    if type(tensor) not in (Tensor, torch.nn.Parameter) or not tensor.is_cpu or tensor.layout is not torch.strided:
        return None
    numbers = _NUMBERS.get(tensor.dtype)
    if numbers is None or tensor.is_neg() or not tensor.is_contiguous():
        return None
    size = tensor.nbytes
    first, misalignment = divmod(tensor.data_ptr() - _FIRST_ADDRESS, numbers.itemsize)
    if first < 0 or misalignment or not 0 < size <= tensor.untyped_storage().nbytes():
        return None
    return numbers[first : first + size // numbers.itemsize]


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds just its elements, in order."""
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def memory_of(tensor: Tensor) -> memoryview:
    """Of a plain tensor."""
    size = tensor.nbytes
    if not size:
        return memoryview(bytearray())
    address, storage = tensor.data_ptr(), tensor.untyped_storage()
    offset = tensor.storage_offset() * tensor.itemsize
    # A tensor that wraps another, or whose storage was freed, counts its address from zero.
    if address == offset or storage.nbytes() < offset + size:
        if hasattr(tensor, "trigger_wait"):  # The result of a functional collective.
            return memory_of(tensor.trigger_wait())
        raise ValueError(f"muster was given a {type(tensor).__name__} that has no memory of its own")
    memory = _Bytes.from_address(address)
    memory.owner = storage
    return memoryview(memory).cast("B")[:size]


def check(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if not tensor.is_cpu:
            raise RuntimeError(
                f"muster works on CPU tensors, and this one is on {tensor.device}; move it to the CPU, or give this "
                "group another backend than muster and run without --torch and MUSTER_TORCH"
            )
        if tensor.layout != torch.strided:
            raise ValueError(f"muster was given a tensor of the layout {tensor.layout}, and needs a dense one here")


def read(tensors: Sequence[Tensor]) -> memoryview:
    """Their bytes end to end: in place if they can be, and otherwise a copy."""
    check(tensors)
    plain = [each if is_plain(each) else each.detach().resolve_conj().resolve_neg().contiguous() for each in tensors]
    if len(plain) == 1:
        return memory_of(plain[0])
    joined, start = memory_of(_allocate(plain)), 0
    for tensor in plain:
        joined[start : start + tensor.nbytes] = memory_of(tensor)
        start += tensor.nbytes
    return joined


def write(tensors: Sequence[Tensor], is_read: bool = False) -> tuple[memoryview, Callable[[], None] | None]:
    """Room for their bytes end to end, and what copies that into them, unless it is their own memory."""
    check(tensors)
    if len(tensors) == 1 and is_plain(tensors[0]):
        return memory_of(tensors[0]), None
    room = read(tensors) if is_read else memory_of(_allocate(tensors))

    def deliver() -> None:
        start = 0
        for tensor in tensors:
            part = room[start : start + tensor.nbytes]
            start += len(part)
            if is_plain(tensor):
                memory_of(tensor)[:] = part
            else:
                _spread(part, tensor)

    return room, deliver


def _spread(data: memoryview, tensor: Tensor) -> None:
    """An expanded tensor has one place for a whole dimension, so a result fits only if it is the same along that."""
    value = from_bytes(data, tensor.dtype, tensor.shape)
    if 0 not in tensor.stride():
        assign(tensor, value)
        return
    distinct = tuple(slice(None if stride else 1) for stride in tensor.stride())
    assign(tensor.detach()[distinct], value[distinct])
    if read([tensor]) != data:
        raise ValueError("the result does not fit an expanded tensor, whose elements share memory; clone() it first")


def _allocate(tensors: Sequence[Tensor]) -> Tensor:
    return torch.empty(sum(each.nbytes for each in tensors), dtype=torch.uint8, device="cpu")


def from_bytes(data: memoryview, dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    memory_of(tensor)[:] = data
    return tensor


def assign(tensor: Tensor, value: Any) -> None:
    """As with Gloo, the tensor may be a leaf that needs a gradient, or have been made for inference."""
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        (tensor if tensor.is_sparse else tensor.data).copy_(value)
