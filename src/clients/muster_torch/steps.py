"""Each of torch's operations as steps: a call of the engine, and what is left to do when that has ended."""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple, Sequence

import torch
from torch import Tensor

from . import client, tensors
from .client import _Call, _Outcome

OPERATORS = {"SUM": "sum", "AVG": "mean", "PRODUCT": "product", "MIN": "min", "MAX": "max"}
OPERATORS.update(BAND="band", BOR="bor", BXOR="bxor")
_ON_BOOLEANS = {"sum": "any", "max": "any", "bor": "any", "product": "all", "min": "all", "band": "all"}
_DTYPES = {getattr(torch, name): name for name in client._TYPES}


class Step(NamedTuple):
    call: _Call
    deliver: Callable[[], None] | None = None
    """Completes the caller's tensors."""
    inspect: Callable[[_Outcome], None] | None = None
    """Comes before that."""


def _call(operation: str, rank: int | None = 0, detail: object = None) -> _Call:
    return _Call(operation, rank, detail, None, None)


def _moving(operation: str, rank: int | None, like: Tensor, detail: object = None) -> _Call:
    """The type is there for the ranks to compare. Types of one byte all count as bytes."""
    call = _call(operation, rank, detail)
    call.dtype = _DTYPES.get(like.dtype, "uint8") if like.itemsize > 1 else "uint8"
    return call


def _reduction(operation: str, root: int, op: Any, given: Sequence[Tensor]) -> _Call:
    dtype = given[0].dtype
    if any(tensor.dtype != dtype for tensor in given):
        raise ValueError(f"the tensors of one {operation} must have one dtype")
    asked = op.op.name
    name, word = _DTYPES.get(dtype), OPERATORS.get(asked)
    if dtype == torch.bool:
        name, word = ("uint8", word) if word == "bxor" else (name, _ON_BOOLEANS.get(word or ""))
    elif dtype.is_floating_point or dtype.is_complex:
        word = None if word in ("band", "bor", "bxor") or (dtype.is_complex and word in ("min", "max")) else word
    elif word == "mean" and dtype == torch.uint64:
        word = None
    if not name or not word:
        raise RuntimeError(f"muster cannot use ReduceOp.{asked} with {dtype}")
    call = _call(operation, root, word)
    call.dtype = name
    return call


def _reducing_step(call: _Call, given: Sequence[Tensor], results: Sequence[Tensor], size: int) -> Step:
    """`results` is `given` itself for a reduction in place, and is empty on a rank that gets nothing."""
    if call.detail == "mean" and not (given[0].is_floating_point() or given[0].is_complex()):
        return _integer_mean(call, given, results, size)
    deliver = None
    if results:
        call.output, deliver = tensors.write(results, is_read=results is given)
    call.input = call.output if results is given else tensors.read(given)
    return Step(call, deliver)


def _integer_mean(call: _Call, given: Sequence[Tensor], results: Sequence[Tensor], size: int) -> Step:
    """The engine has none. It sums each number's quotient and remainder by `size`, since the plain sum may overflow."""
    tensors.check([*given, *results])
    numbers = torch.cat([tensor.reshape(-1).long() for tensor in given])
    pairs = torch.stack([numbers.div(size, rounding_mode="trunc"), numbers.fmod(size)], 1)
    counts = [tensor.numel() for tensor in results]
    sums = pairs.new_empty(sum(counts), 2)
    call.name, call.detail, call.dtype = f"AVG of {call.dtype}", "sum", "int64"
    call.input, call.output = tensors.read([pairs]), tensors.memory_of(sums) if results else None
    call.sizes = call.sizes and [16 * each // given[0].itemsize for each in call.sizes]

    def divide() -> None:
        floor = sums[:, 0] + sums[:, 1].div(size, rounding_mode="floor")
        means = floor + ((floor < 0) & (sums[:, 1] % size != 0))
        for tensor, mean in zip(results, means.split(counts)):
            tensors.assign(tensor, mean.view(tensor.shape))

    return Step(call, divide if results else None)


def _expect(operation: str, parts: Sequence[int], source: int | None = None) -> Callable[[_Outcome], None]:
    """The engine lets each rank give what it likes, as long as all of it fits."""

    def inspect(outcome: _Outcome) -> None:
        for index, (given, expected) in enumerate(zip(outcome.sizes, parts)):
            if given != expected:
                rank = outcome.source if operation == "recv" else index if source is None else source
                raise client.MismatchError(f"rank {rank} gave {given} bytes, for a tensor of {expected} bytes", [rank])

    return inspect


def _one_each(given: Sequence[Tensor], size: int) -> list[int]:
    if len(given) != size:
        raise ValueError(f"the list has {len(given)} tensors; expected {size}, one for each rank")
    return [tensor.nbytes for tensor in given]


def _same_dtype(output: Sequence[Tensor], given: Sequence[Tensor]) -> None:
    dtypes = {str(tensor.dtype) for tensor in (*output, *given)}
    if len(dtypes) > 1:
        raise ValueError(f"the input and the output must have one dtype, but have {' and '.join(sorted(dtypes))}")


def _shares(whole: Sequence[Tensor] | Tensor, part: Tensor, size: int) -> tuple[Sequence[Tensor], list[int]]:
    """Either a tensor for each rank, or one that holds a `part` for each."""
    if not isinstance(whole, Tensor):
        _same_dtype(whole, [part])
        return whole, _one_each(whole, size)
    _same_dtype([whole], [part])
    if whole.numel() != size * part.numel():
        raise ValueError(f"a tensor has {whole.numel()} elements; expected {part.numel()} for each of {size} ranks")
    return [whole], [part.nbytes] * size


def barrier(then: Callable[[], None]) -> Step:
    return Step(_call("barrier"), then)


def allreduce(given: Sequence[Tensor], op: Any, size: int) -> Step:
    if len(given) == 1 and given[0].is_sparse and given[0].is_cpu:
        return _sparse_allreduce(given[0], op)
    return _reducing_step(_reduction("allreduce", 0, op, given), given, given, size)


def _sparse_allreduce(tensor: Tensor, op: Any) -> Step:
    """Every rank gathers all entries, and adds them in the order of the ranks."""
    if op.op.name != "SUM":
        raise ValueError(f"an all-reduce of sparse tensors works only with ReduceOp.SUM, not {op.op.name}")
    own, depth = tensor.detach().coalesce(), tensor.sparse_dim()
    row = tensor.shape[depth:]
    call = _call("allgather")
    call.name = f"sparse {list(tensor.shape)} {tensor.dtype} {depth}"
    call.input = tensors.read([own.indices(), own.values()])
    parts: list[Tensor] = []

    def collect(outcome: _Outcome) -> None:
        start = 0
        for size in outcome.sizes:
            count = size // max(8 * depth + math.prod(row) * tensor.element_size(), 1)
            middle = start + 8 * depth * count
            indices = tensors.from_bytes(outcome.data[start:middle], torch.int64, (depth, count))
            values = tensors.from_bytes(outcome.data[middle : start + size], tensor.dtype, (count, *row))
            parts.append(torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=False))
            start += size

    return Step(call, lambda: tensors.assign(tensor, sum(parts[1:], parts[0]).coalesce()), collect)


def reduce(tensor: Tensor, op: Any, root: int, rank: int, size: int) -> Step:
    given = [tensor]
    return _reducing_step(_reduction("reduce", root, op, given), given, given if rank == root else [], size)


def reduce_scatter(output: Tensor, whole: Sequence[Tensor] | Tensor, op: Any, rank: int, size: int) -> Step:
    given, sizes = _shares(whole, output, size)
    if sizes[rank] != output.nbytes:
        raise ValueError(f"the output has {output.numel()} elements, but this rank's input has {given[rank].numel()}")
    call = _reduction("reduce_scatter", 0, op, given)
    if len(set(sizes)) > 1:
        call.sizes, call.forms = sizes, "b" * size
    return _reducing_step(call, given, [output], size)


def broadcast(tensor: Tensor, root: int, rank: int) -> Step:
    call = _moving("broadcast", root, tensor)
    call.dtype = call.dtype if tensor.nbytes else "uint8"
    if rank == root:
        call.input = tensors.read([tensor])
        return Step(call)
    call.output, deliver = tensors.write([tensor])
    return Step(call, deliver)


def gather(whole: Sequence[Tensor] | Tensor | None, tensor: Tensor, root: int | None, size: int) -> Step:
    """With no root, to all ranks. `whole` is None on a rank that gets nothing."""
    call = _moving("allgather" if root is None else "gather", root or 0, tensor)
    call.input = tensors.read([tensor])
    if whole is None:
        return Step(call)
    outputs, sizes = _shares(whole, tensor, size)
    call.output, deliver = tensors.write(outputs)
    return Step(call, deliver, _expect(call.operation, sizes))


def scatter(output: Tensor, given: Sequence[Tensor] | None, root: int, size: int) -> Step:
    call = _moving("scatter", root, output)
    if given is not None:
        _same_dtype([output], given)
        call.sizes, call.forms, call.input = _one_each(given, size), "b" * size, tensors.read(given)
    call.output, deliver = tensors.write([output])
    return Step(call, deliver, _expect("scatter", [output.nbytes], root))


def alltoall(outputs: Sequence[Tensor], given: Sequence[Tensor], size: int) -> Step:
    return _exchange(outputs, _one_each(outputs, size), given, _one_each(given, size))


def alltoall_rows(output: Tensor, given: Tensor, rows_out: Sequence[int], rows_in: Sequence[int], size: int) -> Step:
    return _exchange([output], _split(output, rows_out, size), [given], _split(given, rows_in, size))


def _split(tensor: Tensor, rows: Sequence[int] | None, size: int) -> list[int]:
    count = tensor.shape[0]
    shares = list(rows or [count // size] * size)
    if len(shares) != size or sum(shares) != count or min(shares) < 0:
        raise ValueError(
            f"a tensor of {count} rows cannot be split {f'as {shares}' if rows else 'evenly'} over {size} ranks"
        )
    return [int(share) * (tensor.nbytes // max(count, 1)) for share in shares]


def _exchange(outputs: Sequence[Tensor], expected: list[int], given: Sequence[Tensor], sizes: list[int]) -> Step:
    _same_dtype(outputs, given)
    call = _moving("alltoall", 0, given[0])
    call.sizes, call.forms, call.input = sizes, "b" * len(sizes), tensors.read(given)
    call.output, deliver = tensors.write(outputs)
    return Step(call, deliver, _expect("alltoall", expected))


def send(tensor: Tensor, to: int, tag: int) -> Step:
    call = _moving("send", to, tensor, tag)
    call.input = tensors.read([tensor])
    return Step(call)


def recv(tensor: Tensor, source: int | None, tag: int) -> Step:
    call = _moving("recv", source, tensor, tag)
    call.output, deliver = tensors.write([tensor])
    return Step(call, deliver, _expect("recv", [tensor.nbytes]))
