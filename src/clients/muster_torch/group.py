"""The process group. Its methods have the names and the arguments that torch calls them by."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import math
import os
import types
from datetime import timedelta
from typing import Any, Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from . import client, meeting, monitored, steps, tensors, work
from .eager import never_compiled
from .steps import Step
from .threads import Threads

_CPU = torch.device("cpu")
_is_profiling = torch.autograd._profiler_enabled
_AllreduceOptions = c10d.AllreduceOptions
# For the all-reduces that need no step: operators that suit all the types of `tensors.borrow_numbers`.
# An operator's hash is its number, and is ten times as quick to get.
_OPERATORS = {
    hash(dist.ReduceOp(getattr(dist.ReduceOp, name))): steps.OPERATORS[name]
    for name in ("SUM", "MIN", "MAX", "PRODUCT")
}

_Method = Callable[..., Any]


def _takes(options: Any) -> Callable[[_Method], _Method]:
    """torch's own class has shorter forms, as `group.broadcast(tensor, root)`, which it turns into the full one."""

    def decorate(method: _Method) -> _Method:
        count = method.__code__.co_argcount - 1

        @functools.wraps(method)
        def dispatch(self: Group, *given: Any, **named: Any) -> Any:
            if given and type(given[-1]) is options:
                return method(self, *given)
            if "opts" in named:
                return method(self, *given, **named)
            is_whole = len(given) == count - 1 and not named
            if is_whole and (method.__name__.endswith("_single") or all(isinstance(each, list) for each in given)):
                return method(self, *given, options())
            return getattr(dist.ProcessGroup, method.__name__.lstrip("_"))(self, *given, **named)

        return dispatch

    return decorate


def _only(given: Sequence[Any]) -> Any:
    if len(given) != 1:
        raise ValueError(f"muster takes one tensor from each rank, and was given {len(given)}")
    return given[0]


def _finish(step: Step, outcome: client._Outcome) -> int:
    if step.inspect:
        step.inspect(outcome)
    try:
        if step.deliver:
            step.deliver()
    except (RuntimeError, ValueError) as cause:
        # Only an error of muster's ends a request.
        raise client.UsageError(str(cause)) from cause
    return outcome.source


class _Backend:
    """What torch asks of a group's backend for a device."""

    supports_coalescing = supports_time_estimate = supports_shrinking = False
    supports_splitting = True

    def __init__(self, group: Group) -> None:
        self._group = group
        self.options = types.SimpleNamespace(_timeout=group._limit)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)


@never_compiled
class Group(dist.ProcessGroup):
    known_as = "muster"
    """The name by which the program asked for it."""

    def __init__(self, options: Any) -> None:
        super().__init__(options.group_rank, options.group_size)
        self._rank, self._size = options.group_rank, options.group_size
        self._store, self._name, self._description = options.store, str(options.group_id), ""
        self._members = list(options.global_ranks_in_group)
        self.set_timeout(options.timeout)
        self._barriers = itertools.count()
        self._threads = Threads()
        self._latest: client.Request | None = None
        self._undelivered: set[client.Request] = set()
        self._pid, self._is_open = os.getpid(), False
        try:
            self._agent, self._world = meeting.meet(
                self._store, self._name, self._rank, self._size, self._timeout, self._find_lost_members
            )
        except client.Error as error:
            raise self._explain("making the group", error) from None
        self._is_open = True
        atexit.register(self.abort)

    def _find_lost_members(self) -> dict[int, str]:
        """With their hosts. Until this group has formed, only the default group can know."""
        default = dist.group.WORLD
        if not isinstance(default, Group):
            return {}
        ranks = default._world.call("status", timeout=1)["ranks"]
        lost = {each["rank"]: each["host"] for each in ranks if each.get("unreached") == "gone"}
        return {rank: lost[member] for rank, member in enumerate(self._members) if member in lost}

    # ---- What it is ----

    def getBackendName(self) -> str:
        # Under the name "gloo", DDP would look for Gloo's own class.
        return "muster"

    name = _get_backend_name = getBackendName

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    _set_group_name, _set_group_desc = setGroupName, setGroupDesc
    group_name, group_desc = property(getGroupName), property(getGroupDesc)

    @property
    def _device_types(self) -> list[torch.device]:
        # From 2.15, torch gives a new group that has devices a flight recorder, which needs a backend in C++.
        return [_CPU] if self in dist.distributed_c10d._world.pg_map else []

    def _get_backend(self, device: torch.device) -> Any:
        return _Backend(self)

    get_backend = _get_backend

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> Group | None:
        """torch's own would crash, for want of a backend in C++."""
        ranks = [self._peer(rank) for rank in ranks]
        if self._rank not in ranks:
            return None
        name = group_name or f"{self._name}:split:{ranks}"
        options = types.SimpleNamespace(
            store=dist.PrefixStore(f"{name}/", self._store),
            group_id=name,
            group_rank=ranks.index(self._rank),
            group_size=len(ranks),
            global_ranks_in_group=[self._members[rank] for rank in ranks] if self._members else ranks,
            timeout=timeout or self._limit,
        )
        part = Group(options)
        part.known_as, part._description = self.known_as, group_desc or ""
        return part

    def merge_remote_group(self, *_: Any, **__: Any) -> Any:
        raise RuntimeError("muster's groups cannot be merged; make the group with new_group")

    def get_group_store(self) -> dist.Store:
        store: dist.Store = self._store
        return store

    def set_timeout(self, timeout: timedelta) -> None:
        self._limit, self._timeout = timeout, timeout.total_seconds() if timeout else math.inf

    _set_default_timeout = set_timeout

    def _set_sequence_number_for_group(self) -> None:
        """The engine numbers the calls itself."""

    # ---- Collectives ----

    def allreduce(self, *given: Any, **named: Any) -> Any:
        """A step would take longer than a small all-reduce does, and so would a work, which torch does not need."""
        if len(given) == 2 and type(given[1]) is _AllreduceOptions and type(given[0]) is list and len(given[0]) == 1:
            opts = given[1]
            numbers = None if opts.asyncOp or _is_profiling() else tensors.borrow_numbers(given[0][0])
            op = numbers and _OPERATORS.get(hash(opts.reduceOp))
            try:
                if op and self._world._call_in_place("allreduce", numbers, op, 0, None, self._timeout_of(opts)):
                    return None
            except client.Error as error:
                raise self._explain("all_reduce", error) from None
        return self._allreduce(*given, **named)

    @_takes(c10d.AllreduceOptions)
    def _allreduce(self, given: list[Tensor], opts: Any) -> dist.Work:
        return self._run("all_reduce", given, given, opts, steps.allreduce([_only(given)], opts.reduceOp, self._size))

    @_takes(c10d.AllreduceCoalescedOptions)
    def allreduce_coalesced(self, given: list[Tensor], opts: Any) -> dist.Work:
        alike = [list(run) for _, run in itertools.groupby(given, lambda tensor: tensor.dtype)]
        plan = [steps.allreduce(run, opts.reduceOp, self._size) for run in alike]
        return self._run("all_reduce", given, given, opts, *plan)

    @_takes(c10d.ReduceOptions)
    def reduce(self, given: list[Tensor], opts: Any) -> dist.Work:
        step = steps.reduce(_only(given), opts.reduceOp, self._peer(opts.rootRank), self._rank, self._size)
        return self._run("reduce", given, given, opts, step)

    @_takes(c10d.BroadcastOptions)
    def broadcast(self, given: list[Tensor], opts: Any) -> dist.Work:
        step = steps.broadcast(_only(given), self._peer(opts.rootRank), self._rank)
        return self._run("broadcast", given, given, opts, step)

    @_takes(c10d.AllgatherOptions)
    def allgather(self, outputs: list[list[Tensor]], given: list[Tensor], opts: Any) -> dist.Work:
        step = steps.gather(_only(outputs), _only(given), None, self._size)
        return self._run("all_gather", given, outputs[0], opts, step)

    @_takes(c10d.AllgatherOptions)
    def all_gather_single(self, output: Tensor, given: Tensor, opts: Any) -> dist.Work:
        return self._run("all_gather", [given], [output], opts, steps.gather(output, given, None, self._size))

    @_takes(c10d.AllgatherOptions)
    def all_gather_single_coalesced(self, outputs: list[Tensor], given: list[Tensor], opts: Any) -> dist.Work:
        plan = [steps.gather(output, tensor, None, self._size) for output, tensor in _pairs(outputs, given)]
        return self._run("all_gather", given, outputs, opts, *plan)

    @_takes(c10d.AllgatherOptions)
    def allgather_coalesced(self, outputs: list[list[Tensor]], given: list[Tensor], opts: Any) -> dist.Work:
        columns = [[output for output, _ in _pairs(row, given)] for row in outputs]
        plan = [steps.gather(column, tensor, None, self._size) for column, tensor in zip(zip(*columns), given)]
        return self._run("all_gather", given, [tensor for row in outputs for tensor in row], opts, *plan)

    @_takes(c10d.GatherOptions)
    def gather(self, outputs: list[list[Tensor]], given: list[Tensor], opts: Any) -> dist.Work:
        whole = _only(outputs) if self._peer(opts.rootRank) == self._rank else None
        step = steps.gather(whole, _only(given), opts.rootRank, self._size)
        return self._run("gather", given, whole or [], opts, step)

    @_takes(c10d.GatherOptions)
    def gather_single(self, output: Tensor, given: Tensor, opts: Any) -> dist.Work:
        whole = output if self._peer(opts.rootRank) == self._rank else None
        return self._run("gather", [given], [output], opts, steps.gather(whole, given, opts.rootRank, self._size))

    gather_into_tensor = gather_single

    @_takes(c10d.ScatterOptions)
    def scatter(self, outputs: list[Tensor], given: list[list[Tensor]], opts: Any) -> dist.Work:
        parts = _only(given) if self._peer(opts.rootRank) == self._rank else None
        step = steps.scatter(_only(outputs), parts, opts.rootRank, self._size)
        return self._run("scatter", parts or [], outputs, opts, step)

    @_takes(c10d.ReduceScatterOptions)
    def reduce_scatter(self, outputs: list[Tensor], given: list[list[Tensor]], opts: Any) -> dist.Work:
        plan = [steps.reduce_scatter(*pair, opts.reduceOp, self._rank, self._size) for pair in _pairs(outputs, given)]
        return self._run("reduce_scatter", given[0], outputs, opts, *plan)

    @_takes(c10d.ReduceScatterOptions)
    def reduce_scatter_single(self, output: Tensor, given: Tensor, opts: Any) -> dist.Work:
        step = steps.reduce_scatter(output, given, opts.reduceOp, self._rank, self._size)
        return self._run("reduce_scatter", [given], [output], opts, step)

    @_takes(c10d.ReduceScatterOptions)
    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], given: list[Tensor], opts: Any) -> dist.Work:
        plan = [steps.reduce_scatter(*pair, opts.reduceOp, self._rank, self._size) for pair in _pairs(outputs, given)]
        return self._run("reduce_scatter", given, outputs, opts, *plan)

    @_takes(c10d.AllToAllOptions)
    def alltoall(self, outputs: list[Tensor], given: list[Tensor], opts: Any) -> dist.Work:
        return self._run("all_to_all", given, outputs, opts, steps.alltoall(outputs, given, self._size))

    @_takes(c10d.AllToAllOptions)
    def all_to_all_single(
        self, output: Tensor, given: Tensor, rows_out: list[int], rows_in: list[int], opts: Any
    ) -> dist.Work:
        step = steps.alltoall_rows(output, given, rows_out, rows_in, self._size)
        return self._run("all_to_all", [given], [output], opts, step)

    @_takes(c10d.BarrierOptions)
    def barrier(self, opts: Any) -> dist.Work:
        """As with Gloo, the results of all earlier collectives are in place once it has ended."""
        earlier = self._world._under_way | self._undelivered

        def catch_up() -> None:
            for request in earlier:
                request.done()

        return self._run("barrier", [], [], opts, steps.barrier(catch_up))

    # Their names before torch 2.14.
    _allgather_base, allgather_into_tensor_coalesced = all_gather_single, all_gather_single_coalesced
    _reduce_scatter_base, reduce_scatter_tensor_coalesced = reduce_scatter_single, reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def monitored_barrier(self, timeout: timedelta | float | None = None, wait_all_ranks: bool = False) -> None:
        self._check_open()
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        seconds = self._timeout if seconds is None else seconds
        monitored.barrier(self._world, next(self._barriers), seconds, wait_all_ranks, self._timeout)

    # ---- Messages ----

    def send(self, given: list[Tensor], to: int, tag: int = 0) -> dist.Work:
        return self._post("send", given, steps.send(_only(given), self._peer(to), _tag(tag)))

    def recv(self, given: list[Tensor], source: int, tag: int = 0) -> dist.Work:
        return self._post("recv", given, steps.recv(_only(given), self._peer(source), _tag(tag)))

    def recv_anysource(self, given: list[Tensor], tag: int = 0) -> dist.Work:
        return self._post("recvAnySource", given, steps.recv(_only(given), None, _tag(tag)))

    recvAnysource = recv_anysource

    # ---- Its end ----

    def shutdown(self) -> None:
        """The other ranks need this one's part in the collectives that it has started."""
        if self._latest:
            with contextlib.suppress(client.Error):
                self._latest.wait()
        self.abort()

    def abort(self) -> None:
        if not self._is_open or self._pid != os.getpid():
            return
        self._is_open = False
        atexit.unregister(self.abort)
        for request in self._world._under_way.copy():
            request._stop()
        self._world.close()
        self._agent.end()
        self._threads.end()

    # ---- Running steps ----

    def _run(self, title: str, given: Sequence[Tensor], results: list[Tensor], opts: Any, *plan: Step) -> dist.Work:
        timeout, waits = self._timeout_of(opts), not getattr(opts, "asyncOp", True)
        event = work.record(f"{self.known_as}:{title}", given) if _is_profiling() else None
        if waits and event is None:
            for step in plan:
                self._start(title, step, timeout, True)
            return work.Finished(results)
        requests = [self._start(title, step, timeout, False) for step in plan]
        self._latest = requests[-1] if requests else self._latest
        delivering = {request for request, step in zip(requests, plan) if step.deliver}
        if delivering:
            # The client forgets a request that has ended, though its result may have yet to be copied into the tensors.
            self._undelivered -= {request for request in self._undelivered.copy() if not request._work}
            self._undelivered |= delivering
        pending = work.Pending(requests, results, functools.partial(self._explain, title), self._threads)
        if event is not None:
            pending.end_event(event)
        elif delivering:
            pending.complete_later()
        if waits:
            pending.wait()
        return pending

    def _post(self, title: str, given: list[Tensor], step: Step) -> dist.Work:
        event = work.record(f"{self.known_as}:{title}", given) if _is_profiling() else None
        request, explain = self._start(title, step, math.inf, False), functools.partial(self._explain, title)
        pending = work.Pending([request], given, explain, self._threads, step.call.rank, self._timeout)
        if event is not None:
            pending.end_event(event)
        return pending

    def _start(self, title: str, step: Step, timeout: float, waits: bool) -> Any:
        self._check_open()
        step.call.timeout = timeout
        try:
            return self._world._run(step.call, functools.partial(_finish, step), waits)
        except client.Error as error:
            raise self._explain(title, error) from None

    def _check_open(self) -> None:
        if not self._is_open:
            raise RuntimeError("the process group has been destroyed")

    def _timeout_of(self, opts: Any) -> float:
        seconds: float = opts.timeout.total_seconds()
        return seconds if seconds > 0 else self._timeout

    def _peer(self, rank: int) -> int:
        if not 0 <= rank < self._size:
            raise ValueError(f"invalid rank {rank}: the group has the ranks 0 to {self._size - 1}")
        return int(rank)

    def _explain(self, title: str, error: client.Error) -> Exception:
        """muster counts ranks within the group."""
        places = [(rank, self._members[rank]) for rank in error.ranks if rank < len(self._members)]
        notes = [f"rank {rank} of this group is global rank {member}" for rank, member in places if rank != member]
        text = f"muster: {error.kind.replace('_', ' ')} in {title}: {error}"
        failure: Exception = dist.DistBackendError(f"{text} ({'; '.join(notes[:8])})" if notes else text)
        return failure


def _pairs(outputs: Sequence[Any], given: Sequence[Any]) -> list[tuple[Any, Any]]:
    if len(outputs) != len(given):
        raise ValueError(f"there are {len(outputs)} outputs for {len(given)} inputs")
    return list(zip(outputs, given))


def _tag(tag: int) -> int:
    if not 0 <= tag < 2**31:
        raise ValueError(f"the tag is {tag}; expected 0 to {2**31 - 1}")
    return int(tag)
