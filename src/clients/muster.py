"""A client for muster: one file, for Python 3.8 and later, that needs only the standard library.

    import muster

    job = muster.connect()
    metrics = job.allreduce({"loss": 0.25, "seen": 128})
    job.allreduce(gradient, op="mean")

An array is a numpy array, a CPU tensor or any other buffer. It is reduced or broadcast in place; other calls put their
result into `out`, or allocate it. A value is bytes or anything that JSON can hold, or with `pickle=True` any object.

Calls run in this process, on the library that the rank's agent hands over. Where that cannot be loaded, the agent makes
them, with the same results.
"""

from __future__ import annotations

import array as arrays
import base64
import builtins
import contextlib
import functools
import itertools
import json
import math
import mmap
import operator
import os
import re
import select
import shutil
import socket
import subprocess
import sys
import threading
import time
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, TypeVar

if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterable, Sequence

    from numpy.typing import DTypeLike, NDArray

    _Timeout = float | str | None
    # A message that this process has taken for a recv that then failed: its source, tag, dtype, form and data.
    _Message = tuple[int, int, str | None, str, bytes]

__all__ = [
    "Client",
    "Error",
    "MismatchError",
    "PeerLostError",
    "Request",
    "SystemError",
    "TaskFailedError",
    "TimeoutError",
    "UsageError",
    "connect",
]

_T = TypeVar("_T")
_UNSET: Any = object()


class Error(Exception):
    """Any failure of muster. `ranks` lists the ranks at fault."""

    kind: str

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = list(ranks)


class SystemError(Error):
    """A path, an address or a limit of the system was in the way."""

    kind = "system"


class UsageError(Error):
    """An argument or a setting is wrong."""

    kind = "usage"


class TimeoutError(Error, builtins.TimeoutError):
    """Some ranks did not arrive in time."""

    kind = "timeout"


class PeerLostError(Error):
    """A rank died, left or aborted."""

    kind = "peer_lost"


class MismatchError(Error):
    """The ranks did not make the same call."""

    kind = "mismatch"


class TaskFailedError(Error):
    """Some items of a queue have failed."""

    kind = "task_failed"


_ERROR_OF_STATUS = {
    1: SystemError,
    2: UsageError,
    3: TimeoutError,
    4: PeerLostError,
    5: MismatchError,
    6: TaskFailedError,
}
_ERROR_OF_KIND = {error.kind: error for error in _ERROR_OF_STATUS.values()}


def connect(
    world: str | None = None,
    *,
    timeout: _Timeout = None,
    pickle: bool = False,
    rank: int | None = None,
    size: int | None = None,
    rendezvous: str | os.PathLike[str] | None = None,
    job: str | None = None,
) -> Client:
    """Waits until `world`, by default that of this process's role, has formed, and returns a client of it.

    With `pickle`, values may be any objects, and the client unpickles what other ranks give it. The other arguments
    stand in for MUSTER_RANK, MUSTER_SIZE, MUSTER_RENDEZVOUS and MUSTER_JOB.
    """
    if world is None:
        world = os.environ.get("MUSTER_WORLD")
    meeting = None if rendezvous is None else os.fspath(rendezvous)
    path = _find_agent(world, timeout, {"rank": rank, "size": size, "rendezvous": meeting, "job": job})
    return Client(path, world, timeout=timeout, pickle=pickle)


def _find_program() -> str | None:
    return shutil.which("muster") or _find_program_of_wheel()


def _find_program_of_wheel() -> str | None:
    """pip puts it in the `bin` of the environment, of the user or of `--target`, which need not be on the PATH."""
    if not __package__:
        return None
    prefix = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if os.path.basename(prefix) in ("site-packages", "dist-packages"):
        prefix = os.path.normpath(os.path.join(prefix, "../../.."))
    return shutil.which("muster", path=os.path.join(prefix, "bin"))


def _find_agent(world: str | None, timeout: _Timeout, identity: dict[str, object]) -> str:
    # Only muster can tell whether $MUSTER_SOCKET is still ours: the children of a nested launcher all inherit one.
    program = _find_program()
    if not program:
        given = [name for name, value in identity.items() if value is not None]
        if given:
            raise UsageError(f"muster is not on the PATH, and without it connect cannot use {given[0]}")
        if not os.environ.get("MUSTER_SOCKET"):
            raise UsageError("muster is not on the PATH, and MUSTER_SOCKET is not set")
        return os.environ["MUSTER_SOCKET"]
    flags = {"owner": os.getpid(), "world": world, "timeout": timeout, **identity}
    command = [program, "join", *(f"--{name}={value}" for name, value in flags.items() if value is not None)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as join:
        try:
            path, said, shown = _await_output(join)
        finally:
            join.kill()
    # Notes of whom it waited for come before its error.
    notes_end = said.rfind(b"\nmuster: ") + 1 if join.returncode != 0 else len(said)
    if notes_end > shown:
        os.write(2, said[shown:notes_end])
    if join.returncode != 0:
        reason = said[notes_end:].decode(errors="replace").replace("muster: ", "", 1).strip()
        reason = re.sub(rf"(?<![^\s(])--({'|'.join(flags)})(?![\w-])", r"connect's \1", reason)
        _fail(join.returncode, reason or f"muster join ended with {join.returncode}", [])
    return os.fsdecode(path[:-1])


def _await_output(program: subprocess.Popen[bytes]) -> tuple[bytes, bytes, int]:
    """Passes on its notes of whom it waits for. Returns its output, all that it said, and how much was passed on."""
    shown = 0
    while True:
        try:
            output, said = program.communicate(timeout=1)
            return output, said, shown
        except subprocess.TimeoutExpired as waiting:
            shown += os.write(2, (waiting.stderr or b"")[shown:])


def _fail(status: int, message: str, ranks: list[int]) -> NoReturn:
    raise _ERROR_OF_STATUS.get(status, SystemError)(message, ranks)


def _note(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"muster: {text}\n".encode())


class Client:
    """This rank in one world. Threads may share it, and a call that waits holds up no other.

    Every `timeout` is in seconds, or a text such as "5m" or "none". Ranks that give a collective different names get a
    MismatchError. With `wait=False` a call returns a `Request` at once.
    """

    rank: int
    size: int
    lost: list[int]
    """In a world from `regroup`, the old world's ranks that were lost."""
    is_replacement: bool
    """Whether this rank has come into the world in the place of a lost one."""
    in_process: bool
    """Whether calls run in this process, and not in the agent."""

    def __init__(self, path: str, world: str | None = None, *, timeout: _Timeout = None, pickle: bool = False) -> None:
        """A client of the agent whose socket is at `path`. `connect` finds that path."""
        choice = os.environ.get("MUSTER_CLIENT", "").strip().lower()
        if choice not in ("", "socket"):
            raise UsageError(f"MUSTER_CLIENT is {choice!r}; expected socket, or nothing")
        self._path = os.fspath(path)
        self._world = world
        self._pickle = pickle
        self._frees_world = False
        self._default_limit = _limit_of(os.environ.get("MUSTER_TIMEOUT"))
        self._idle: list[_Channel] = []
        self._unread = _unread.setdefault((self._path, world), [])
        # Requests go on though their caller drops them.
        self._under_way: builtins.set[Request] = set()
        self._next_sweep = 0
        self._use(None)
        _clients.add(self)
        self.call("join", timeout=timeout)
        role = self.call("role")
        self.rank, self.size = role["rank"], role["size"]
        self.lost, self.is_replacement = role.get("lost", []), role.get("isReplacement", False)
        self._local = (role["localRank"], role["localSize"]) if {"localRank", "localSize"} <= set(role) else None
        self._extension = None if choice else _load_extension(self._path)
        self._attach()

    @property
    def local_rank(self) -> int:
        """This process's place among the job's ranks on its host, whatever the client's world."""
        return self._place_on_host()[0]

    @property
    def local_size(self) -> int:
        return self._place_on_host()[1]

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = "float64") -> NDArray[Any]:
        """A new numpy array, of zeros, that is never copied, even where the agent makes the calls."""
        import numpy

        layout = numpy.broadcast_to(numpy.empty((), dtype), shape)
        if layout.dtype.hasobject:
            raise UsageError(f"dtype is {layout.dtype}; Python objects cannot be shared")
        return _mapped_bytes(layout.nbytes)[: layout.nbytes].view(layout.dtype).reshape(layout.shape)

    def barrier(self, name: str | None = None, *, timeout: _Timeout = None, wait: bool = True) -> Any:
        """Returns when every rank has arrived."""
        if wait and self._call_in_place("barrier", None, None, 0, name, timeout):
            return None
        return self._run(self._collective("barrier", 0, name, timeout), lambda _: None, wait)

    def allreduce(
        self,
        value: Any,
        op: str = "sum",
        *,
        dtype: str | None = None,
        by_key: bool = False,
        name: str | None = None,
        timeout: _Timeout = None,
        wait: bool = True,
    ) -> Any:
        """Combines every rank's numbers by sum, min, max, product, mean, all, any, band, bor or bxor.

        With `by_key`, the value is a dict of numbers, whose keys may differ between ranks.
        """
        if by_key:
            return self._reduce_by_key(self._collective("allreduce", 0, name, timeout), value, op, dtype, wait)
        is_plain = type(value) in _buffer_classes and dtype is None and wait
        if is_plain and self._call_in_place("allreduce", value, op, 0, name, timeout):
            return value
        return self._reduce(self._collective("allreduce", 0, name, timeout), value, op, dtype, wait)

    def reduce(
        self,
        value: Any,
        op: str = "sum",
        *,
        root: int = 0,
        dtype: str | None = None,
        by_key: bool = False,
        name: str | None = None,
        timeout: _Timeout = None,
        wait: bool = True,
    ) -> Any:
        """Like `allreduce`, but ranks other than `root` get None."""
        if by_key:
            return self._reduce_by_key(self._collective("reduce", root, name, timeout), value, op, dtype, wait)
        is_plain = type(value) in _buffer_classes and dtype is None and wait
        if is_plain and self._call_in_place("reduce", value, op, root, name, timeout):
            return value if self.rank == root else None
        return self._reduce(self._collective("reduce", root, name, timeout), value, op, dtype, wait)

    def reduce_scatter(
        self,
        value: Any,
        op: str = "sum",
        *,
        dtype: str | None = None,
        name: str | None = None,
        timeout: _Timeout = None,
        wait: bool = True,
    ) -> Any:
        """Like `allreduce`, but returns only this rank's slice. An array is cut as if it were flat."""
        if type(value) in _buffer_classes and dtype is None and wait:
            part = self._call_in_place("reduce_scatter", value, op, 0, name, timeout)
            if part is True:
                return value
            if part and type(value) not in _STANDARD_BUFFERS:
                return (value if value.ndim == 1 else value.reshape(-1))[part[0] : part[1]]
            if part:
                return _array_for_result(value).result(part[0] * value.itemsize, part[1] * value.itemsize)
        return self._reduce(self._collective("reduce_scatter", 0, name, timeout), value, op, dtype, wait)

    def broadcast(
        self, value: Any = None, *, root: int = 0, name: str | None = None, timeout: _Timeout = None, wait: bool = True
    ) -> Any:
        """Returns the value of `root`. If that is an array, every rank gives one of its size, to be filled."""
        if (
            type(value) in _buffer_classes
            and wait
            and self._call_in_place("broadcast", value, None, root, name, timeout)
        ):
            return value
        call = self._collective("broadcast", root, name, timeout)
        array = self._array_in(value)
        if array:
            # As bytes, a foreign type is at least told from those that muster knows.
            call.dtype = array.dtype or "uint8"
            if self.rank == call.rank:
                call.input = array.readable()
                return self._run(call, lambda _: value, wait)
            call.output = array.writable("the array", "broadcast works in place")
            return self._run(call, lambda _: array.result(0, array.nbytes), wait)
        if self.rank != call.rank:
            return self._run(call, self._value_of, wait)
        call.forms, data = _encode_value(value, self._pickle)
        call.input = memoryview(data)
        result = value if call.forms == "p" else _decode_value(call.forms, call.input, False, self.rank)
        return self._run(call, lambda _: result, wait)

    def allgather(
        self, value: Any, *, out: Any = None, name: str | None = None, timeout: _Timeout = None, wait: bool = True
    ) -> Any:
        """Returns a list of every rank's value, or one array with the rows of every rank's array."""
        if type(value) in _buffer_classes and type(out) in _buffer_classes and wait:
            filled = self._call_in_place("allgather", value, out, 0, name, timeout)
            if filled is not None:
                return out if filled is True else _array_for_result(out).result(0, filled)
        return self._move(self._collective("allgather", 0, name, timeout), value, out, wait)

    def gather(
        self,
        value: Any,
        *,
        root: int = 0,
        out: Any = None,
        name: str | None = None,
        timeout: _Timeout = None,
        wait: bool = True,
    ) -> Any:
        """Like `allgather`, but ranks other than `root` get None."""
        call = self._collective("gather", root, name, timeout)
        if self.rank == call.rank:
            return self._move(call, value, out, wait)
        self._give(call, value, None)
        return self._run(call, lambda _: None, wait)

    def scatter(
        self,
        values: Any = None,
        *,
        root: int = 0,
        out: Any = None,
        name: str | None = None,
        timeout: _Timeout = None,
        wait: bool = True,
    ) -> Any:
        """Rank i gets item i of the root's list, or slice i of its array."""
        call = self._collective("scatter", root, name, timeout)
        if self.rank == call.rank:
            return self._move(call, values, out, wait)
        if out is not None:
            room = call.take_into(out)
            return self._run(call, lambda outcome: _scattered_into(room, outcome), wait)
        like = self._array_in(values)

        def finish(outcome: _Outcome) -> Any:
            return _scattered_array(outcome, like) if outcome.dtype or outcome.row else self._value_of(outcome)

        return self._run(call, finish, wait)

    def alltoall(
        self, values: Any, *, out: Any = None, name: str | None = None, timeout: _Timeout = None, wait: bool = True
    ) -> Any:
        """Rank i gets item i of every rank's list, or slice i of every rank's array."""
        if type(values) in _buffer_classes and type(out) in _buffer_classes and wait:
            filled = self._call_in_place("alltoall", values, out, 0, name, timeout)
            if filled is not None:
                return out if filled is True else _array_for_result(out).result(0, filled)
        return self._move(self._collective("alltoall", 0, name, timeout), values, out, wait)

    def send(self, rank: int, value: Any, *, tag: int = 0, timeout: _Timeout = None, wait: bool = True) -> Any:
        """Returns once `rank` has received the value, or its agent holds it."""
        if type(value) in _buffer_classes and wait and self._call_in_place("send", value, tag, rank, None, timeout):
            return None
        call = self._message("send", self._rank_in(rank, "rank"), tag, timeout)
        self._give(call, value, None)
        return self._run(call, lambda _: None, wait)

    def recv(self, rank: int, *, tag: int = 0, out: Any = None, timeout: _Timeout = None, wait: bool = True) -> Any:
        """Returns the next value that `rank` sent with this tag. An array goes into `out`, or else comes as bytes."""
        if type(out) in _buffer_classes and wait:
            filled = self._call_in_place("recv", out, tag, rank, None, timeout)
            if filled is True:
                return out
            if filled is not None:
                try:
                    return _array_for_result(out).result(0, filled)
                except BaseException:
                    self._unread.insert(0, (rank, tag, None, "b", memoryview(out).tobytes()[:filled]))
                    raise
        return self._receive(self._message("recv", self._rank_in(rank, "rank"), tag, timeout), out, wait)

    def recv_any(self, tag: int = 0, out: Any = None, *, timeout: _Timeout = None, wait: bool = True) -> Any:
        """Like `recv`, from whichever rank has sent with this tag. Returns that rank and the value."""
        return self._receive(self._message("recv", None, tag, timeout), out, wait)

    def split(
        self,
        color: object,
        key: int | None = None,
        *,
        name: str | None = None,
        timeout: _Timeout = None,
        wait: bool = True,
    ) -> Any:
        """Returns a client of a new world of the ranks with this `str(color)`, ordered by key and then by rank.

        The color None joins no world, and gives None. Closing the new client frees its world.
        """

        def finish(world: str | None) -> Client | None:
            return None if world is None else self._open_made(world)

        color = None if color is None else str(color)
        params = {"color": color, "key": key, "name": name, "timeout": _seconds(timeout)}
        return self._see_through(Request(_Exchange(self, "split", params), finish), wait)

    def regroup(self, min_size: int = 1, *, timeout: _Timeout = None) -> Client:
        """Returns a client of a new world of the ranks that still live, in their old order, once all have called it.

        From then on this world's calls raise PeerLostError on every rank. Closing the new client frees its world.
        """
        least = _integer(min_size, "min_size", 2**31 - 1, "a number of ranks")
        return self._open_made(self.call("regroup", min=least, timeout=_seconds(timeout))["world"])

    def set(
        self, key: str, value: Any, *, if_absent: bool = False, expect: Any = _UNSET, timeout: _Timeout = None
    ) -> bool:
        """Sets a key that all ranks share, to bytes or JSON. Returns False if a condition prevented that."""
        params = {} if expect is _UNSET else {"expect": _shared(expect)}
        given = {"key": key, "value": _shared(value), "if_absent": bool(if_absent), "timeout": _seconds(timeout)}
        return self.call("set", **given, **params) is not False

    def get(self, key: str, default: Any = _UNSET, *, from_rank: int | None = None, timeout: _Timeout = None) -> Any:
        """Waits until the key is set, unless there is a default. It raises if `from_rank` is lost before that."""
        absent = os.urandom(16).hex()
        params: dict[str, Any] = {} if default is _UNSET else {"default": absent}
        params["from"] = None if from_rank is None else self._rank_in(from_rank, "from_rank")
        value = self.call("get", key=key, timeout=_seconds(timeout), **params)
        return default if value == absent else _decode_json(json.dumps(value))

    def add(self, key: str, n: int = 1, *, timeout: _Timeout = None) -> int:
        """Adds to a shared integer, which starts at 0, and returns the sum."""
        return int(self.call("add", key=key, value=n, timeout=_seconds(timeout)))

    def delete(self, key: str, *, timeout: _Timeout = None) -> None:
        self.call("delete", key=key, timeout=_seconds(timeout))

    @contextlib.contextmanager
    def lock(self, name: str, slots: int = 1, *, timeout: _Timeout = None) -> Generator[None, None, None]:
        """At most `slots` blocks run at a time. Leaving one raises PeerLostError if this rank has lost touch in it."""
        channel = _Channel(self._path)  # The agent releases the lock when this ends.
        try:
            exchange = _Exchange(self, "lock", {"name": name, "slots": slots, "timeout": _seconds(timeout)}, channel)
            token = self._see_through(Request(exchange, lambda result: result), True)
            holder = os.getpid()
            yield
            if os.getpid() == holder:
                self.call("unlock", token=token)
        finally:
            channel.socket.close()

    def queue(
        self,
        items: Iterable[Any] | None = None,
        log: str | os.PathLike[str] | None = None,
        *,
        root: int = 0,
        timeout: _Timeout = None,
    ) -> Generator[Any, None, None]:
        """For a loop on every rank: gives each of the root's items, which are JSON values, to whichever rank is free.

        An item is done when the loop asks for the next, and goes to another rank if the loop is left. `log` records
        what is done, and a rerun skips that. `timeout` bounds only the waits for ranks to arrive.
        """
        is_root = self.rank == self._rank_in(root, "root")
        if is_root and (items is None or isinstance(items, (str, bytes))):
            raise UsageError(f"the root's items are {items!r:.200}; expected a list, or another iterable of values")
        path = None if log is None else os.path.join(os.getcwd(), os.fsdecode(log))
        params = {"root": root, "log": path, "timeout": _seconds(timeout)}
        return _loop_over(self, items if is_root and items is not None else [], params)

    def shard(self, items: Iterable[_T], *, cyclic: bool = False) -> list[_T]:
        """Returns this rank's share of the items: a consecutive run, or with `cyclic` every `size`-th."""
        listed = list(items)
        share = self.call("shard", items=list(range(len(listed))), **({"cyclic": True} if cyclic else {}))
        return [listed[index] for index in share]

    def abort(self, message: str | None = None) -> None:
        """Fails the world, so that every rank's calls raise PeerLostError with this message."""
        self.call("abort", message=message)

    def call(self, method: str, /, **params: Any) -> Any:
        """Calls any JSON-RPC method, such as `role`, `status`, `address`, `port` or `leave`."""
        for name in ("file", "out", "into"):
            if params.get(name) is not None:  # The agent has another working directory.
                params[name] = os.path.join(os.getcwd(), os.fsdecode(params[name]))
        result = self._see_through(Request(_Exchange(self, method, params), lambda result: result), True)
        if method == "leave" and params.get("world", self._world) == self._world:
            self._unread.clear()
        return result

    def close(self) -> None:
        """Frees the connections and buffers, and a world from `split` or `regroup`. The rank stays in the job."""
        self._use(None)
        if self._frees_world:
            self._frees_world = False
            with contextlib.suppress(UsageError, PeerLostError):  # It is gone already.
                self.call("leave")
            _unread.pop((self._path, self._world), None)
        self._idle.clear()
        self._sweep()

    def _open_made(self, world: str) -> Client:
        made = Client(self._path, world, pickle=self._pickle)
        made._frees_world = True
        return made

    def _place_on_host(self) -> tuple[int, int]:
        if self._local is None:  # The launcher has not said.
            self.call("join", world="node")
            role = self.call("role", world="node")
            self._local = role["rank"], role["size"]
        return self._local

    def _use(self, attachment: _Attachment | None) -> None:
        self._attachment = attachment
        self._call_in_place = attachment.call if attachment else _decline

    def _attach(self) -> None:
        self._use(None)
        if self._extension:
            # As when the rank has too many clients. If the world itself is at fault, the next call says so.
            with contextlib.suppress(Error):
                names = os.fsencode(self._path), (self._world or "").encode()
                self._use(_Attachment(*self._extension.attach(*names, _fail, _note, self._unread)))
        self.in_process = self._attachment is not None

    def _open_attachment(self, timeout: float | None) -> _Attachment | None:
        """After `close`, `leave` or a fork, the next call attaches again."""
        attachment = self._attachment
        if self._extension and self.in_process and not (attachment and attachment.is_open()):
            self.call("join", timeout=timeout)
            self._attach()
        return self._attachment

    def _rank_in(self, given: object, name: str) -> int:
        return _integer(given, name, self.size - 1, "a rank of this world")

    def _collective(self, operation: str, root: object, name: object, timeout: _Timeout) -> _Call:
        if name is not None and not isinstance(name, str):
            raise UsageError(f"name is {name!r}; expected a string")
        name = name.encode(errors="replace").decode() if name else None
        return _Call(operation, 0 if root is None else self._rank_in(root, "root"), None, name, _seconds(timeout))

    def _message(self, operation: str, rank: int | None, tag: object, timeout: _Timeout) -> _Call:
        tag = 0 if tag is None else _integer(tag, "tag", 2**32 - 1, "an integer")
        return _Call(operation, rank, tag, None, _seconds(timeout))

    def _array_in(self, value: object) -> _Array | None:
        """None for a value. With pickles, what is no use as an array is a value too."""
        try:
            return None if isinstance(value, (bytes, bytearray)) else _as_array(value)
        except UsageError:
            if self._pickle:
                return None
            raise

    def _reduce(self, call: _Call, value: Any, op: object, dtype: Any, wait: bool) -> Any:
        call.detail = op = _operator(op)
        keeps = call.operation != "reduce" or self.rank == call.rank
        array = None if isinstance(value, (bytes, bytearray)) else _as_array(value)
        if not array:
            return self._reduce_value(call, value, dtype, keeps, wait)
        call.dtype = _reduced_type(array, dtype, op)
        start, end = 0, array.nbytes
        if call.operation == "reduce_scatter":
            first, last = _share(array.nbytes // array.itemsize, self.rank, self.size)
            start, end = first * array.itemsize, last * array.itemsize
        call.input = array.readable()
        if keeps:
            call.output = array.writable("the array", f"{call.operation} works in place")[start:end]
        return self._run(call, lambda _: array.result(start, end) if keeps else None, wait)

    def _reduce_by_key(self, call: _Call, value: Any, op: object, dtype: Any, wait: bool) -> Any:
        call.detail = _operator(op)
        # Other ranks' keys could not be given their types back.
        if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
            raise UsageError("by_key takes a dict of numbers whose keys are strings")
        params = {**call.params(), "value": _to_json(value, is_reduced=True), "dtype": dtype, "by_key": True}

        def finish(result: dict[str, Any] | None) -> dict[str, Any] | None:
            return result and {key: float(item) if isinstance(item, str) else item for key, item in result.items()}

        return self._see_through(Request(_Exchange(self, call.operation, params), finish), wait)

    def _reduce_value(self, call: _Call, value: Any, dtype: Any, keeps: bool, wait: bool) -> Any:
        plain = _to_json(value, is_reduced=True)
        is_list = isinstance(plain, list)
        attachment = self._open_attachment(call.timeout) if wait and dtype is None and type(plain) is not dict else None
        if attachment and (is_list or call.operation != "reduce_scatter"):
            numbers = plain if is_list else [plain]
            results = attachment.reduce_numbers(
                call.operation, numbers, call.detail, call.rank, call.name, call.timeout
            )
            if results is not None and call.operation == "reduce_scatter":
                return results[slice(*_share(len(results), self.rank, self.size))]
            if results is not None:
                return None if not keeps else results if is_list else results[0]
        exchange = _Exchange(self, call.operation, {**call.params(), "value": plain, "dtype": dtype})
        kept = plain if is_list or call.operation != "reduce_scatter" else [plain]
        if call.operation == "reduce_scatter":
            kept = kept[slice(*_share(len(kept), self.rank, self.size))]
        return self._see_through(Request(exchange, lambda result: _reduced_like(result, kept)), wait)

    def _give(self, call: _Call, value: Any, out: Any) -> _Array | None:
        """Makes `value` the call's input, and returns it as an array if it is one."""
        array = self._array_in(value)
        is_dealt = call.operation in ("scatter", "alltoall")
        if array:
            call.dtype, call.input = array.dtype, array.readable()
            if is_dealt:
                call.sizes, call.forms = _slice_sizes(array, self.size, out is not None), "b" * self.size
            if call.operation != "send" or not array.dtype:
                is_flat = is_dealt and out is not None and array.rows % self.size != 0
                call.row = array.describe_row(is_flat)
        elif out is not None:
            raise UsageError(f"out is for arrays, but {call.operation} was given a {type(value).__name__}")
        elif not is_dealt:
            call.forms, data = _encode_value(value, self._pickle)
            call.input = memoryview(data)
        elif not isinstance(value, (list, tuple)) or len(value) != self.size:
            given = f"{len(value)} values" if isinstance(value, (list, tuple)) else f"a {type(value).__name__}"
            raise UsageError(f"{call.operation} was given {given}; expected {self.size} values, one for each rank")
        else:
            parts = [_encode_value(each, self._pickle) for each in value]
            call.forms, call.sizes = "".join(form for form, _ in parts), [len(data) for _, data in parts]
            call.input = memoryview(b"".join(data for _, data in parts))
        return array

    def _move(self, call: _Call, value: Any, out: Any, wait: bool) -> Any:
        array = self._give(call, value, out)
        if not array:
            return self._run(call, self._value_of if call.operation == "scatter" else self._values_of, wait)
        if out is None:
            if 0 in array.shape[1:]:
                raise UsageError(f"the array has the shape {array.shape}, whose rows are empty; give an out")
            return self._run(call, lambda outcome: _joined_array(outcome, array), wait)
        room = call.take_into(out, array)
        return self._run(call, lambda outcome: room.result(0, sum(outcome.sizes)), wait)

    def _value_of(self, outcome: _Outcome) -> Any:
        return _decode_value(outcome.forms, outcome.data, self._pickle, outcome.source)

    def _values_of(self, outcome: _Outcome) -> list[Any]:
        parts = zip(outcome.forms, outcome.sizes, itertools.accumulate(outcome.sizes))
        return [
            _decode_value(form, outcome.data[end - size : end], self._pickle, rank)
            for rank, (form, size, end) in enumerate(parts)
        ]

    def _receive(self, call: _Call, out: Any, wait: bool) -> Any:
        room = None if out is None else call.take_into(out)

        def finish(outcome: _Outcome) -> Any:
            if room:
                _check_message(room, outcome)
            value = room.result(0, outcome.sizes[0]) if room else self._value_of(outcome)
            return (outcome.source, value) if call.rank is None else value

        for message in tuple(self._unread):
            source, tag, dtype, form, data = message
            if tag != call.detail or call.rank not in (None, source):
                continue
            outcome = _Outcome(memoryview(data), [len(data)], form, dtype, "", source)
            if room and call.output is not None:
                _check_message(room, outcome)
                call.output[: len(data)] = data
            result = finish(outcome)
            if not wait:
                result = Request._received(result)
            try:
                self._unread.remove(message)
                return result
            except ValueError:  # Another thread has taken it.
                continue
            except BaseException:
                if not any(each is message for each in self._unread):
                    self._unread.insert(0, message)
                raise
        return self._run(call, finish, wait)

    def _run(self, call: _Call, finish: Callable[[_Outcome], Any], wait: bool) -> Any:
        attachment = self._open_attachment(call.timeout)
        work = _OwnWork(self._extension, attachment, call) if self._extension and attachment else _AgentWork(self, call)
        put_back = functools.partial(self._put_back, call) if call.operation == "recv" else None
        return self._see_through(Request(work, finish, put_back), wait)

    def _put_back(self, call: _Call, outcome: _Outcome) -> None:
        data = (outcome.data if call.output is None else call.output)[: outcome.sizes[0]].tobytes()
        self._unread.insert(0, (outcome.source, call.detail, outcome.dtype, outcome.forms, data))

    def _see_through(self, request: Request, wait: bool) -> Any:
        try:
            if wait:
                return request._run()
            if len(self._under_way) >= self._next_sweep:
                self._sweep()
            request._start(self._under_way)
            return request
        except BaseException:
            request._give_up()
            raise

    def _sweep(self) -> None:
        for request in self._under_way.copy():
            request._let_go_if_ended()
        self._next_sweep = 2 * len(self._under_way) + 16

    def _forget_parent(self) -> None:
        self._use(None)
        self._frees_world = False
        self._idle.clear()
        self._under_way.clear()


class Request:
    """A call that goes on while Python computes. Leave its arrays alone until it is done.

    `await request` is `wait` for asyncio. Interrupting either ends the call, as it would one that waits.
    """

    def __init__(
        self, work: _Work, finish: Callable[[Any], Any], put_back: Callable[[_Outcome], None] | None = None
    ) -> None:
        self._work: _Work | None = work
        self._finish: Callable[[Any], Any] | None = finish
        self._put_back = put_back
        self._is_recv = put_back is not None
        self._under_way: set[Request] = set()
        self._lock = threading.RLock()
        self._result: Any = None
        self._error: BaseException | None = None

    def wait(self) -> Any:
        """Returns what the call would have returned, or raises what it would have raised."""
        work = self._work
        if work:
            try:
                work.wait(True)
                self._conclude()
            except BaseException:
                self._give_up()
                raise
        if self._error:
            raise self._error
        return self._result

    def done(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        work = self._work
        if work and work.wait(False):
            self._conclude()
        return self._work is None

    def cancel(self) -> bool:
        """Ends a recv, which then has consumed nothing. False if it has its message already, which `wait` returns."""
        if not self._is_recv:
            raise UsageError("only a request to receive can be cancelled, since other ranks take part in the rest")
        self._stop()
        self._conclude()
        return self._error is not None

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        # A thread of its own, because in a pool it could queue behind calls that wait for this one.
        def watch(work: _Work) -> None:
            with contextlib.suppress(Exception):  # `wait` meets it again.
                work.wait(True)
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(ended.set)

        work = self._work
        if work and not work.wait(False):
            try:
                threading.Thread(target=watch, args=(work,), daemon=True).start()
                yield from ended.wait().__await__()
            except BaseException:
                self._give_up()
                raise
        return self.wait()

    @classmethod
    def _received(cls, result: Any) -> Request:
        request = cls.__new__(cls)
        request._work, request._result, request._error, request._is_recv = None, result, None, True
        request._lock = threading.RLock()
        return request

    def _run(self) -> Any:
        assert self._work and self._finish
        self._work.start(False)
        self._work.wait(True)
        result = self._finish(self._work.outcome())
        self._work.consume()
        return result

    def _start(self, under_way: set[Request]) -> None:
        assert self._work
        self._under_way = under_way
        under_way.add(self)
        self._work.start(True)

    def _conclude(self) -> None:
        with self._lock:
            if not self._work or not self._finish:
                return
            try:
                self._result = self._finish(self._work.outcome())
            except Error as error:
                self._give_up(error)
            else:
                self._end(None)

    def _let_go_if_ended(self) -> None:
        work = self._work
        if work and work.wait(False):
            with self._lock, contextlib.suppress(Error):
                work.outcome()  # That frees its connection.
            self._under_way.discard(self)

    def _stop(self) -> None:
        """If the call has succeeded, its result stays for `wait`."""
        with self._lock:
            work = self._work
            if work and work.wait(False):
                return
            if work and not work.stop():
                self._end(UsageError("the request was cancelled or interrupted"))

    def _give_up(self, error: Error | None = None) -> None:
        """Nobody will get the result, so a message must be there for the next recv."""
        with self._lock:
            work = self._work
            if not work:
                return
            if work.stop() and self._put_back:
                self._put_back(work.outcome())
            self._end(error or UsageError("the request was cancelled or interrupted"))

    def _end(self, error: Error | None) -> None:
        self._error, self._work, self._finish, self._put_back = error, None, None, None
        self._under_way.discard(self)


# ---- Calls, as both the extension and the agent take them ----


class _Call:
    """`rank` is the root, or a message's other end, which is None for any. `detail` is the operator or the tag."""

    dtype: str | None = None
    row: str | None = None
    input: memoryview | None = None
    sizes: list[int] | None = None
    forms = "b"
    output: memoryview | None = None

    def __init__(self, operation: str, rank: int | None, detail: Any, name: str | None, timeout: float | None) -> None:
        self.operation, self.rank, self.detail, self.name, self.timeout = operation, rank, detail, name, timeout

    def take_into(self, out: object, given: _Array | None = None) -> _Array:
        room = _array_for_result(out)
        is_bytes = isinstance(room, _Buffer) and room.dtype == "uint8"
        if given and room.type_name != given.type_name and not is_bytes:
            raise UsageError(f"out holds {room.type_name}; expected the {given.type_name} of the value")
        if not given and not is_bytes:
            self.dtype = room.dtype
        self.output = room.writable("out", "it is to hold the result")
        return room

    def params(self) -> dict[str, Any]:
        """For JSON-RPC."""
        params: dict[str, Any] = {"timeout": self.timeout, "name": self.name}
        if self.operation == "send":
            params.update(to=self.rank, tag=self.detail)
        elif self.operation == "recv":
            params.update({"from": "any" if self.rank is None else self.rank, "tag": self.detail})
        elif self.operation in ("reduce", "broadcast", "gather", "scatter"):
            params["root"] = self.rank
        if self.operation in _REDUCTIONS:
            params["op"] = self.detail
        return params


class _Outcome(NamedTuple):
    """The values that came, with a letter of _FORMS for each. `data` has them end to end, unless an output does."""

    data: memoryview
    sizes: list[int]
    forms: str
    dtype: str | None
    row: str
    source: int
    owner: object = None
    """If it is set, `data` lasts only as long as it does."""


class _Work(Protocol):
    """A call under way. Only `start` and `stop` begin and end it, so that an interrupt can come at any moment."""

    def start(self, in_background: bool) -> None: ...

    def wait(self, blocks: bool) -> bool:
        """Whether there is an outcome."""

    def outcome(self) -> Any: ...

    def consume(self) -> None:
        """Takes the message of a recv, if that has not happened yet."""

    def stop(self) -> bool:
        """From now on the call leaves its buffers alone. Returns whether it has succeeded."""


_REDUCTIONS = ("allreduce", "reduce", "reduce_scatter")
_OPERATORS = ("sum", "min", "max", "product", "all", "any", "mean", "band", "bor", "bxor")
_FORMS = {"t": "text", "r": "raw", "j": "json", "b": "binary", "p": "pickle"}
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NOTHING = memoryview(b"")


def _integer(given: Any, name: str, greatest: int, what: str) -> int:
    try:
        number = int(given) if isinstance(given, float) and given.is_integer() else operator.index(given)
    except TypeError:
        number = -1
    if isinstance(given, bool) or not 0 <= number <= greatest:
        raise UsageError(f"{name} is {given!r}; expected {what}, from 0 to {greatest}")
    return number


def _seconds(timeout: Any) -> float | None:
    if timeout is None:
        return None
    seconds = math.nan
    if isinstance(timeout, str):
        word = timeout.strip().lower()
        match = re.fullmatch(rf"\+?((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?) *({'|'.join(_SECONDS)})?", word)
        if match:
            seconds = float(match[1]) * _SECONDS[match[2] or "s"]
        elif word in ("none", "inf", "infinity"):
            seconds = math.inf
    elif hasattr(timeout, "total_seconds"):
        seconds = timeout.total_seconds()
    elif hasattr(timeout, "__float__") and not isinstance(timeout, bool):
        seconds = float(timeout)
    if not seconds >= 0:
        raise UsageError(f"timeout is {timeout!r}; expected seconds, a time such as 90s or 5m, or none")
    return seconds


def _limit_of(timeout: Any) -> float:
    """For a timeout that the agent checks."""
    try:
        seconds = _seconds(timeout)
    except UsageError:
        return math.inf
    return math.inf if seconds is None else seconds


def _operator(given: object) -> str:
    word = "sum" if given is None else given.strip().lower() if isinstance(given, str) else ""
    word = {"prod": "product", "avg": "mean"}.get(word, word)
    if word not in _OPERATORS:
        raise UsageError(f"op is {given!r}; expected one of {', '.join(_OPERATORS)}")
    return word


def _share(count: int, rank: int, size: int) -> tuple[int, int]:
    each, extra = divmod(count, size)
    start = rank * each + min(rank, extra)
    return start, start + each + (rank < extra)


# ---- Calls in this process. ffi/client/python.h, in muster's source, describes the extension. ----

_EXTENSION_VERSION = 1


class _Extension(NamedTuple):
    attach: Callable[..., Any]
    start: Callable[[object, bool], None]
    wait: Callable[[object, bool], bool]
    outcome: Callable[[object], Any]
    consume: Callable[[object], None]
    stop: Callable[[object], bool]


class _Attachment(NamedTuple):
    is_open: Callable[[], bool]
    call: Callable[..., Any]
    reduce_numbers: Callable[..., Any]
    prepare: Callable[..., object]


# By the library's build.
_extensions: dict[bytes, _Extension | None] = {}


def _decline(*_: object) -> None:
    return None


def _load_extension(path: str) -> _Extension | None:
    if sys.implementation.name != "cpython" or "t" in getattr(sys, "abiflags", ""):
        return None
    descriptors = arrays.array("i")
    with _reach(path) as agent, contextlib.suppress(ConnectionError):
        agent.sendall(b"\1\n", socket.MSG_NOSIGNAL)
        # An agent that has no library to give would wait for more.
        agent.shutdown(socket.SHUT_WR)
        build, passed, _, _ = agent.recvmsg(4096, socket.CMSG_LEN(descriptors.itemsize), socket.MSG_CMSG_CLOEXEC)
        for _, _, data in passed:
            descriptors.frombytes(data)
    if not descriptors:
        return None
    if build in _extensions:
        os.close(descriptors[0])
        return _extensions[build]
    # The descriptor stays open, since the loader would take another library at the same path for this one.
    functions: list[Any] = []
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        library = ctypes.PyDLL(f"/proc/self/fd/{descriptors[0]}")
        library.muster_python(_EXTENSION_VERSION, ctypes.py_object(functions))
    return _extensions.setdefault(build, _Extension(*functions) if functions else None)


class _OwnWork:
    def __init__(self, extension: _Extension, attachment: _Attachment, call: _Call) -> None:
        self._extension, self._call = extension, call
        heading = call.operation, call.dtype, call.detail, call.rank, call.name, call.timeout
        self._request = attachment.prepare(*heading, call.row, call.input, call.sizes, call.forms, call.output)

    def start(self, in_background: bool) -> None:
        self._extension.start(self._request, in_background)

    def wait(self, blocks: bool) -> bool:
        return self._extension.wait(self._request, blocks)

    def outcome(self) -> _Outcome:
        data, sizes, forms, dtype, row, source = self._extension.outcome(self._request)
        source = source if self._call.operation == "recv" else self._call.rank or 0
        return _Outcome(_NOTHING if data is None else data, sizes, forms, dtype, row, source, self._request)

    def consume(self) -> None:
        self._extension.consume(self._request)

    def stop(self) -> bool:
        return self._extension.stop(self._request)


# ---- Calls that the agent makes ----

_SEND_FLAGS = int(socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
_CALL_ID, _PING_ID = 1, 2
_PING = b'{"jsonrpc":"2.0","id":2,"method":"cancel"}\n'
_CANCEL = b'{"jsonrpc":"2.0","id":2,"method":"cancel","params":{"id":1}}\n'
# A wait is counted in steps of at most this many seconds, so that a suspension adds only one.
_STEP = 0.1
# How long after a timeout the agent is asked whether it runs at all, and how long it has to answer.
_LATENESS, _SILENCE = 0.2, 0.6
_FIRST_NOTE = 10
# Up to these sizes data goes inside the JSON. For values that also works where the agent cannot see this process.
_INLINE_ARRAY_BYTES, _INLINE_VALUE_BYTES = 2**12, 2**24


def _reach(path: str) -> socket.socket:
    agent = socket.socket(socket.AF_UNIX)
    agent.setblocking(True)
    try:
        # By way of a descriptor, since a socket's address has room for only 107 bytes.
        handle = os.open(path, os.O_PATH)
        try:
            agent.connect(f"/proc/self/fd/{handle}")
        finally:
            os.close(handle)
    except OSError as cause:
        agent.close()
        if cause.errno is None:  # A signal's handler has raised it.
            raise
        raise SystemError(f"cannot reach the agent at {path}: {cause.strerror}") from None
    return agent


class _Channel:
    """A connection that carries one call at a time, and the buffers through which its arrays pass."""

    def __init__(self, path: str) -> None:
        self.socket = _reach(path)
        self.files: dict[str, _File] = {}
        weakref.finalize(self, self.socket.close).atexit = False  # The program's own exit handlers may call.
        _channels.add(self)

    def stage(self, name: str, size: int) -> tuple[_Place, memoryview]:
        file = self.files.get(name)
        if not file or len(file.memory) < size:
            # Pages cost nothing until they are touched.
            file = self.files[name] = _File(max(2 * size, 1))
        return _Place(file.path, 0), file.memory[:size]


class _Exchange:
    """A JSON-RPC call."""

    def __init__(self, client: Client, method: str, params: dict[str, Any], channel: _Channel | None = None) -> None:
        """Without a `channel` it borrows one of the client's."""
        self._borrows = channel is None
        self._client, self._method, self._pid = client, method, os.getpid()
        self._params = {"world": client._world, **params}
        self._channel = channel
        self._lock = threading.RLock()
        # The agent may write these files until it has answered.
        self._lends_memory = params.get("out") is not None or (params.get("file") is not None and method != "send")
        # The request, and then the pings.
        self._line = b""
        self._request_bytes = math.inf
        # These two grow inside `extend`, where no interrupt can come between a system call and the record of it.
        self._sent: list[int] = []
        self._received: list[bytes] = []
        self._pings = self._pongs = self._parsed = 0
        self._reply: dict[str, Any] | None = None
        self._waited, self._pinged_at, self._next_note = 0.0, 0.0, _FIRST_NOTE
        self._limit = client._default_limit if params.get("timeout") is None else _limit_of(params["timeout"])

    def start(self, in_background: bool) -> None:
        try:
            self._channel = self._channel or self._client._idle.pop()
        except IndexError:
            self._channel = _Channel(self._client._path)
        self._prepare(self._channel)
        self._line = _request(self._method, self._params)
        self._request_bytes = len(self._line)
        self._write(self._channel)
        if in_background:
            # Once that is answered, the call has its place in the order.
            while self._reply is None and not self._pongs:
                if not self._pings and self._is_sent():
                    self._ping(_PING)
                self._step(_STEP)

    def wait(self, blocks: bool) -> bool:
        if os.getpid() != self._pid:
            raise UsageError("this request was started before a fork, and is the parent's")
        self._step(_STEP if blocks else 0)
        while blocks and self._reply is None:
            self._step(_STEP)
            if self._reply is None and self._waited >= self._next_note:
                seconds, self._next_note = self._next_note, 3 * self._next_note
                # Asking takes time, which must not make a timeout late.
                awaited = self._limit - seconds >= 2 and self._find_awaited()
                if awaited:
                    _note(f"after {seconds} s, {self._method} is still waiting for {awaited}")
        return self._reply is not None

    def outcome(self) -> Any:
        assert self._reply is not None
        self._release()
        return _result_of(self._reply)

    def consume(self) -> None:
        pass

    def stop(self) -> bool:
        if os.getpid() != self._pid:
            return False
        if self._reply is None and self._is_sent():
            self._ping(_CANCEL)
            self._limit = self._waited
        while self._reply is None and self._is_sent():
            # Until it has answered, the agent may write the caller's array.
            with contextlib.suppress(KeyboardInterrupt):
                self._step(_STEP)
        if self._reply is None:
            self._hang_up("usage", "the request was interrupted")
        return self._reply is not None and "result" in self._reply

    def _prepare(self, channel: _Channel) -> None:
        pass

    def _is_sent(self) -> bool:
        return sum(self._sent) >= self._request_bytes

    def _has_more_to_send(self) -> bool:
        return sum(self._sent) < len(self._line)

    def _release(self) -> None:
        with self._lock:
            channel, self._channel = self._channel, None
        if (
            channel
            and self._borrows
            and self._pings == self._pongs
            and self._is_sent()
            and channel.socket.fileno() >= 0
        ):
            self._client._idle.append(channel)

    def _hang_up(self, kind: str, message: str) -> None:
        """That tells the agent that the call is abandoned."""
        channel = self._channel
        if channel and self._reply is None and self._is_sent():
            _abandoned.extend(channel.files.values())
        if channel:
            channel.socket.close()
        if self._reply is None:
            self._reply = {"error": {"message": message, "data": {"kind": kind, "ranks": []}}}

    def _ping(self, line: bytes) -> None:
        """It goes when there is room, since the request may have filled the socket."""
        with self._lock:
            if self._channel and self._reply is None:
                self._line, self._pings, self._pinged_at = self._line + line, self._pings + 1, self._waited
                self._write(self._channel)

    def _write(self, channel: _Channel) -> None:
        rest = memoryview(self._line)[sum(self._sent) :]
        try:
            self._sent.extend(map(channel.socket.send, [rest], [_SEND_FLAGS]))
        except (ConnectionError, BlockingIOError):
            return

    def _read(self, channel: _Channel) -> None:
        try:
            self._received.extend(map(channel.socket.recv, [2**16], [socket.MSG_DONTWAIT]))
        except BlockingIOError:
            pass
        except ConnectionError:
            self._received.append(b"")

    def _parse(self) -> None:
        count = len(self._received)
        if count == self._parsed or self._received[-1][-1:] not in (b"\n", b""):
            return
        pongs, own = 0, None
        for line in b"".join(self._received).split(b"\n")[:-1]:
            reply = _decode_reply(line.decode())[0]
            if reply["id"] == _PING_ID:
                pongs += 1
            else:
                own = reply
        self._pongs, self._reply = pongs, own
        if not self._received[-1]:
            self._hang_up("peer_lost", f"this rank's agent, at {self._client._path}, has ended")
        self._parsed = count

    def _step(self, seconds: float) -> None:
        """Waits for up to so long, and does what there is to do."""
        with self._lock:
            self._parse()
            channel = self._channel
            if self._reply is not None or not channel:
                return
            poller = select.poll()
            poller.register(channel.socket, select.POLLIN | (select.POLLOUT if self._has_more_to_send() else 0))
        began = time.monotonic()
        is_ready = poller.poll(1000 * seconds)
        with self._lock:
            self._waited += min(time.monotonic() - began, 1.5 * seconds)
            if self._reply is not None:
                return
            if not is_ready:
                self._check_agent()
                return
            if self._has_more_to_send():
                self._write(channel)
            self._read(channel)
            self._parse()

    def _check_agent(self) -> None:
        """An agent that runs ends the call itself, in better words."""
        if self._waited < self._limit + _LATENESS or self._lends_memory:
            return
        if self._is_sent() and self._pings == self._pongs:
            if self._waited - self._limit >= 2 * (self._pinged_at - self._limit):
                self._ping(_PING)
        elif self._waited - max(self._pinged_at, self._limit) >= _SILENCE:
            agent = f"this rank's agent, at {self._client._path}, does not answer"
            self._hang_up("timeout", f"{self._method} timed out after {self._limit:g} s, and {agent}")

    def _find_awaited(self) -> str:
        if self._method in ("send", "recv"):
            peer = self._params.get("to", self._params.get("from"))
            return "any rank" if peer == "any" else f"rank {peer}"
        began = time.monotonic()
        try:
            status = self._client.call("status", world=self._params["world"], timeout=1)
        except Error:
            return ""
        finally:
            self._waited += min(time.monotonic() - began, 2)
        hosts = {each["rank"]: each["host"] for each in status.get("ranks", [])}
        late = [f"rank {rank} on {hosts[rank]}" for rank in status.get("late", [])]
        others = f" and {len(late) - 4} more" if len(late) > 4 else ""
        return str(status.get("waitingFor") or ", ".join(late[:4]) + others)


class _AgentWork(_Exchange):
    """A call with its data in files that the agent maps, or else inside the JSON."""

    def __init__(self, client: Client, call: _Call) -> None:
        super().__init__(client, call.operation, {**call.params(), "dtype": call.dtype})
        self._call = call
        self._staged: memoryview | None = None
        self._outcome: _Outcome | None = None

    def _prepare(self, channel: _Channel) -> None:
        call, params = self._call, self._params
        is_reduction = call.operation in _REDUCTIONS
        inline_bytes = _INLINE_ARRAY_BYTES if call.dtype or call.row else _INLINE_VALUE_BYTES
        if call.input is not None and not is_reduction and len(call.input) <= inline_bytes:
            params["value"] = call.input.tobytes()
        elif call.input is not None:
            # A call cannot end while the agent has the caller's memory, so with a timeout its input is copied.
            is_written = is_reduction and call.output is not None
            place = _locate(call.input) if is_written or self._limit == math.inf else None
            self._lends_memory = place is not None
            if not place:
                place, staged = channel.stage("file", len(call.input))
                staged[:] = call.input
                self._staged = staged if is_reduction else None
            params.update(
                file=place.path, offset=place.offset, count=len(call.input) // _TYPES.get(call.dtype or "", 1)
            )
        if is_reduction or call.operation == "barrier":
            return
        layout = {"sizes": call.sizes, "forms": [_FORMS[form] for form in call.forms], "row": call.row}
        params["layout"] = layout = {name: value for name, value in layout.items() if value is not None}
        if call.output is not None:
            place = _locate(call.output)
            self._lends_memory |= place is not None
            if not place:
                place, self._staged = channel.stage("out", len(call.output))
            params.update(out=place.path, layout={**layout, "offset": place.offset, "room": len(call.output)})
        elif call.operation != "send":
            if "result" not in channel.files:
                channel.files["result"] = _File(0)
            params.update(out=channel.files["result"].path, layout={**layout, "inline": inline_bytes})

    def outcome(self) -> _Outcome:
        assert self._reply is not None
        with self._lock:
            if self._outcome is None and self._channel and "result" in self._reply:
                self._outcome = self._collect(self._channel, self._reply["result"] or {})
        super().outcome()
        assert self._outcome
        return self._outcome

    def _collect(self, channel: _Channel, result: dict[str, Any]) -> _Outcome:
        call, data = self._call, _NOTHING
        sizes = result.get("sizes", [result.get("bytes", 0)])
        size = sum(sizes)
        if call.output is not None and self._staged is not None:
            start = result.get("offset", 0)
            call.output[:size] = self._staged[start : start + size]
        elif "base64" in result:
            data = memoryview(base64.b64decode(result["base64"]))
        elif call.output is None and size:
            data = channel.files["result"].read(size)
        forms = "".join(form[0] for form in result.get("forms", []))
        outcome = _Outcome(
            data, sizes, forms, result.get("dtype"), result.get("row", ""), result.get("from", call.rank or 0)
        )
        if "base64" not in result and data:
            self._outcome = outcome
            del channel.files["result"]
        return outcome


def _request(method: str, params: dict[str, Any]) -> bytes:
    given = {name: value for name, value in params.items() if value is not None or name in ("value", "color", "expect")}
    if given.get("timeout") == math.inf:
        given["timeout"] = "none"
    try:
        return _encode_request({"jsonrpc": "2.0", "id": _CALL_ID, "method": method, "params": given}).encode() + b"\n"
    except (TypeError, ValueError) as cause:
        raise UsageError(f"cannot call {method}: {cause}") from None


def _result_of(reply: dict[str, Any]) -> Any:
    if "error" in reply:
        error = reply["error"]
        raise _ERROR_OF_KIND.get(error["data"]["kind"], SystemError)(error["message"], error["data"]["ranks"])
    return reply["result"]


_decode_reply = json.JSONDecoder().raw_decode
_encode_request = json.JSONEncoder(separators=(",", ":"), default=lambda value: _to_json(value, is_reduced=True)).encode


# ---- Queues ----

_BATCH_ITEMS = 8192
_BATCH_BYTES = 2**22
_NEXT = _request("next", {})


def _short_batches(batch: list[Any]) -> Generator[list[Any], None, None]:
    try:
        is_short = len(json.dumps(batch, allow_nan=False)) <= _BATCH_BYTES
    except ValueError:
        raise UsageError("an item cannot hold an infinity; give it as text") from None
    if is_short or len(batch) == 1:
        yield batch
    else:
        yield from _short_batches(batch[: len(batch) // 2])
        yield from _short_batches(batch[len(batch) // 2 :])


def _batches(items: Iterable[Any]) -> Generator[list[Any], None, None]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, _BATCH_ITEMS)):
        yield from _short_batches(_to_json(batch, is_reduced=False))


def _loop_over(client: Client, items: Iterable[Any], params: dict[str, Any]) -> Generator[Any, None, None]:
    """The rank is in the queue for as long as this connection lasts."""
    channel = _Channel(client._path)

    def give(batch: list[Any], more: bool) -> Any:
        exchange = _Exchange(client, "queue", {**params, "items": batch, "more": more}, channel)
        return client._see_through(Request(exchange, lambda result: result), True)

    try:
        give([], more=True)
        for batch in _batches(items):
            give(batch, more=True)
        status = give([], more=False)
        if status["skipped"] and client.rank == params["root"]:
            _note(f"skipping {status['skipped']} of {status['items']} items, which the log shows done")
        poller = select.poll()
        poller.register(channel.socket, select.POLLIN)
        while task := _next_task(client, channel.socket, poller):
            yield task["item"]
    finally:
        channel.socket.close()


def _next_task(client: Client, agent: socket.socket, poller: select.poll) -> Any:
    """Leaner than an _Exchange, since an interrupt simply ends the loop."""
    if agent.fileno() < 0:
        raise UsageError("this loop was begun before a fork, and is the parent's")
    received, waited, next_note = b"", 0, _FIRST_NOTE
    with contextlib.suppress(ConnectionError):
        agent.sendall(_NEXT, socket.MSG_NOSIGNAL)
        while True:
            if not poller.poll(1000 * (next_note - waited)):
                waited, next_note = next_note, 3 * next_note
                with contextlib.suppress(Error):
                    awaited = client.call("status", timeout=0).get("queue", {}).get("waitingFor")
                    if awaited:
                        _note(f"after {waited} s, queue is still waiting for {awaited}")
                continue
            chunk = agent.recv(2**16)
            if not chunk:
                break
            *lines, received = (received + chunk).split(b"\n")
            for line in lines:
                reply = _decode_json(line.decode())
                if reply["id"] == _CALL_ID:
                    return _result_of(reply)
    raise PeerLostError(f"this rank's agent, at {client._path}, has ended")


# ---- Memory that the agent can map ----


class _Place(NamedTuple):
    path: str
    offset: int


class _File:
    """One with no name, mapped unless it is empty."""

    def __init__(self, size: int) -> None:
        try:
            self._descriptor = _anonymous_file()
            weakref.finalize(self, os.close, self._descriptor).atexit = False
            os.ftruncate(self._descriptor, size)
            self.memory = memoryview(mmap.mmap(self._descriptor, size)) if size else _NOTHING
        except OSError as cause:
            raise SystemError(f"cannot map {size} bytes: {cause.strerror}") from None

    @property
    def path(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def read(self, size: int) -> memoryview:
        with mmap.mmap(self._descriptor, size) as mapped:
            return memoryview(bytearray(mapped))


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("muster")
    # Builds for an old glibc, such as conda's, lack the function though the kernel has the call.
    import ctypes

    number, close_on_exec = 279 if os.uname().machine == "aarch64" else 319, 1
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(number, b"muster", close_on_exec)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _mapped_bytes(size: int) -> NDArray[Any]:
    """Memory that lasts as long as any view of the array that is returned."""
    import numpy

    file = _File(max(size, 1))
    memory = numpy.frombuffer(file.memory, "uint8")
    address = memory.__array_interface__["data"][0]
    _mapped[address] = file
    weakref.finalize(memory, _mapped.pop, address).atexit = False
    return memory


def _locate(memory: memoryview) -> _Place | None:
    if not _mapped or not memory:
        return None
    address = sys.modules["numpy"].frombuffer(memory, "uint8").__array_interface__["data"][0]
    for start, file in [(address, _mapped[address])] if address in _mapped else _mapped.copy().items():
        if start <= address < start + len(file.memory):
            return _Place(file.path, address - start)
    return None


# By the address of their first byte.
_mapped: dict[int, _File] = {}
# An agent that did not answer may yet open these, so their descriptors' numbers must never mean other memory.
_abandoned: list[_File] = []
_clients: weakref.WeakSet[Client] = weakref.WeakSet()
_channels: weakref.WeakSet[_Channel] = weakref.WeakSet()
# By agent and world, the oldest first.
_unread: dict[tuple[str, str | None], list[_Message]] = {}


def _after_fork() -> None:
    """A child must not read its parent's replies or messages, nor keep its connections open."""
    for client in _clients:
        client._forget_parent()
    for channel in _channels:
        channel.socket.close()
    for messages in _unread.values():
        messages.clear()


os.register_at_fork(after_in_child=_after_fork)


# ---- Arrays ----

# With the bytes of an element.
_TYPES = {"int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "int32": 4, "uint32": 4, "int64": 8, "uint64": 8, "bool": 1}
_TYPES.update(float16=2, bfloat16=2, float32=4, float64=8, complex64=8, complex128=16)
# The letters of the struct module.
_FORMATS = {"b": "int8", "B": "uint8", "h": "int16", "H": "uint16", "i": "int32", "I": "uint32", "?": "bool"}
_FORMATS.update(q="int64", Q="uint64", e="float16", f="float32", d="float64", Zf="complex64", Zd="complex128")
# Up to this size a result is copied out of the library's memory, which is quicker than taking that over.
_COPIED_BYTES = 2**16
# The classes of arrays that have been met, and that the extension can read for itself.
_buffer_classes: set[type] = set()
_STANDARD_BUFFERS = (memoryview, arrays.array)


class _Array:
    """A caller's array, as bytes in C order. Those are its own memory, or else a copy that `result` writes back."""

    def __init__(self, given: Any, type_name: str, shape: Sequence[int], itemsize: int, is_writable: bool) -> None:
        self.given, self.type_name, self.shape, self.itemsize = given, type_name, tuple(shape), itemsize
        self.dtype = type_name if type_name in _TYPES else None
        self.nbytes = math.prod(shape) * itemsize
        self.rows = shape[0] if shape else 1
        self._is_writable = is_writable
        self._memory: memoryview | None = None
        self._copy: Any = None

    def readable(self) -> memoryview:
        if self._memory is None:
            self._memory = self._flatten() if self.nbytes else memoryview(bytearray())
        return self._memory

    def writable(self, name: str, reason: str) -> memoryview:
        if not self._is_writable:
            raise UsageError(f"{name} is read-only, but {reason}")
        return self.readable()

    def result(self, start: int, end: int) -> Any:
        """Once a call has written these of its bytes: the array, or a flat slice if they are not all."""
        if end - start != self.nbytes and (end - start) % self.itemsize:
            raise MismatchError(f"the result has {end - start} bytes, which is no whole number of {self.type_name}")
        part = slice(start // (self.itemsize or 1), end // (self.itemsize or 1))
        if self._copy is not None:
            self._write_back(part)
        return self.given if end - start == self.nbytes else self._slice(part)

    def describe_row(self, is_flat: bool) -> str:
        shape = "" if is_flat else ",".join(map(str, self.shape[1:]))
        return f"[{shape}]" if self.dtype else f"[{shape}] {self.type_name}"

    def like(self, memory: Any, shape: tuple[int, ...]) -> Any:
        """An array of the same class and type, on this memory."""
        raise NotImplementedError

    def _flatten(self) -> memoryview:
        raise NotImplementedError

    def _write_back(self, part: slice) -> None:
        raise NotImplementedError

    def _slice(self, part: slice) -> Any:
        return self.given.reshape(-1)[part]


class _Ndarray(_Array):
    def __init__(self, given: Any, array: Any) -> None:
        if array.dtype.hasobject:
            raise UsageError("the array holds Python objects; expected numbers, or give a list")
        super().__init__(given, _numpy_type_name(array.dtype), array.shape, array.itemsize, array.flags.writeable)
        self._array = array

    def like(self, memory: Any, shape: tuple[int, ...]) -> Any:
        return sys.modules["numpy"].ndarray(shape, self._array.dtype, memory)

    def _flatten(self) -> memoryview:
        if not self._array.flags.c_contiguous:
            self._copy = self._array.flatten()
        return memoryview((self._array.reshape(-1) if self._copy is None else self._copy).view("uint8"))

    def _write_back(self, part: slice) -> None:
        if part.stop - part.start == self._array.size:
            self._array[...] = self._copy.reshape(self.shape)
        else:
            self._array.flat[part] = self._copy[part]

    def _slice(self, part: slice) -> Any:
        return self._array.reshape(-1)[part]


class _Tensor(_Array):
    def __init__(self, tensor: Any) -> None:
        if not tensor.is_cpu:
            raise UsageError(f"the tensor is on {tensor.device}; expected one on the CPU")
        if tensor.layout != sys.modules["torch"].strided or tensor.is_quantized or getattr(tensor, "is_nested", False):
            raise UsageError("the tensor is sparse, quantized or nested; expected a dense one")
        if tensor.numel() and not tensor.data_ptr():
            raise UsageError(f"the {type(tensor).__name__} has no memory of its own; expected a plain tensor")
        # The elements of an expanded tensor share their memory.
        is_writable = tensor.is_contiguous() or all(step or n < 2 for step, n in zip(tensor.stride(), tensor.shape))
        super().__init__(tensor, str(tensor.dtype)[len("torch.") :], tensor.shape, tensor.element_size(), is_writable)

    def like(self, memory: Any, shape: tuple[int, ...]) -> Any:
        return _tensor_on(memory, self.given.dtype, shape)

    def _flatten(self) -> memoryview:
        tensor = self.given.detach()
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            tensor = self._copy = tensor.new_empty(self.shape).copy_(tensor)
        return _memory_at(tensor.data_ptr(), self.nbytes, tensor)

    def _write_back(self, part: slice) -> None:
        tensor = self.given.detach()
        if part.stop - part.start != tensor.numel():
            # The engine may have used the rest of the copy for its work.
            written, self._copy = self._copy, tensor.new_empty(self.shape).copy_(tensor)
            self._copy.view(-1)[part] = written.view(-1)[part]
        tensor.copy_(self._copy)


class _Buffer(_Array):
    def __init__(self, given: Any, view: memoryview) -> None:
        letter = view.format.lstrip("@=<")
        if letter in ("l", "n", "L", "N"):
            letter = "iIqQ"[2 * (view.itemsize == 8) + letter.isupper()]
        if "O" in re.sub(":.*?:", "", letter):
            raise UsageError("the array holds Python objects; expected numbers, or give a list")
        self._letter = "B" if letter == "c" else letter
        type_name = _FORMATS.get(self._letter, view.format)
        super().__init__(given, type_name, view.shape or (), view.itemsize, not view.readonly)
        self._view = view

    def like(self, memory: Any, shape: tuple[int, ...]) -> Any:
        return _view_on(memory, self._letter, shape)

    def _flatten(self) -> memoryview:
        if self._view.c_contiguous:
            return self._view.cast("B")
        self._copy = memoryview(bytearray(self._view.tobytes()))
        return memoryview(self._copy)

    def _write_back(self, part: slice) -> None:
        self._view[part] = self._copy.cast(self._view.format)[part]

    def _slice(self, part: slice) -> Any:
        memory = self.readable()[part.start * self.itemsize : part.stop * self.itemsize]
        return self.like(memory, (part.stop - part.start,))


def _as_array(value: Any) -> _Array | None:
    """None if it is a value."""
    if value is None or isinstance(value, (str, int, float, dict, list, tuple)):
        return None
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and isinstance(value, numpy.generic):
        return None
    if torch and isinstance(value, getattr(torch, "Tensor", ())):
        return _Tensor(value)
    if numpy and isinstance(value, numpy.ndarray):
        _buffer_classes.add(numpy.ndarray)
        return _Ndarray(value, numpy.asarray(value))
    try:
        view = memoryview(value)
    except TypeError:
        return None
    if type(value) in _STANDARD_BUFFERS:
        _buffer_classes.add(type(value))
    # Only numpy makes such a buffer, and only numpy can write to it.
    if numpy and not view.c_contiguous and (view.ndim > 1 or view.format not in "bBhHiIlLqQfd?"):
        return _Ndarray(value, numpy.asarray(view))
    return _Buffer(value, view)


def _array_for_result(out: object) -> _Array:
    array = _as_array(out)
    if not array:
        raise UsageError(f"out is a {type(out).__name__}; expected an array, a tensor or another buffer")
    return array


@functools.lru_cache
def _numpy_type_name(dtype: Any) -> str:
    """As in the header of a .npy file, unless it is one of _TYPES."""
    if str(dtype) in _TYPES:
        return str(dtype)
    return repr(dtype.descr if dtype.names else dtype.str)


def _reduced_type(array: _Array, given: Any, op: str) -> str:
    dtype = array.dtype
    if dtype is None:
        raise UsageError(f"the array holds {array.type_name}; expected one of {', '.join(_TYPES)}")
    if given == "bfloat16" and dtype in ("int16", "uint16"):  # numpy has no such type of its own.
        dtype = "bfloat16"
    elif given is not None and given != dtype and getattr(array.given, "dtype", None) != given:
        raise UsageError(f"dtype is {given}, but the array holds {dtype}")
    if "complex" in dtype and op not in ("sum", "product", "mean"):
        raise UsageError(f"op is {op}, which {dtype} does not have; use sum, product or mean")
    if "float" in dtype and op in ("band", "bor", "bxor"):
        raise UsageError(f"op is {op}, which {dtype} does not have; use an integer type or bool")
    if ("int" in dtype or dtype == "bool") and op == "mean":
        raise UsageError(f"op is mean, which an array of {dtype} cannot hold; use sum, or a float type")
    return dtype


def _slice_sizes(array: _Array, ranks: int, has_out: bool) -> list[int]:
    """For an `out`, which has a size of its own, slices are equal. Otherwise they are shares of whole rows."""
    if has_out:
        count = math.prod(array.shape)
        if count % ranks:
            raise UsageError(f"the array has {count} elements; with an out, expected a multiple of the {ranks} ranks")
        return [array.nbytes // ranks] * ranks
    row_bytes = math.prod(array.shape[1:]) * array.itemsize
    return [(end - start) * row_bytes for start, end in (_share(array.rows, rank, ranks) for rank in range(ranks))]


def _check_message(room: _Array, outcome: _Outcome) -> None:
    """Plain bytes go with any type."""
    size, sent = outcome.sizes[0], outcome.dtype or ("a value that is no array" if outcome.forms in "jp" else "uint8")
    if "uint8" not in (sent, room.dtype) and sent != (room.dtype or "foreign"):
        problem = f"{sent.replace('foreign', 'another type')}, but out holds {room.type_name}"
    elif size > room.nbytes or (size and size % room.itemsize):
        problem = f"{size} bytes, which do not fit {math.prod(room.shape)} elements of {room.type_name}"
    else:
        return
    raise MismatchError(f"rank {outcome.source} sent {problem}; the message stays", [outcome.source])


def _memory_at(address: int, size: int, owner: object) -> memoryview:
    import ctypes

    memory: Any = (ctypes.c_char * size).from_address(address)
    memory.owner = owner
    return memoryview(memory).cast("B")


def _take_memory(outcome: _Outcome) -> memoryview:
    data = outcome.data
    if outcome.owner is None and not data.readonly:
        return data
    if outcome.owner is None or len(data) <= _COPIED_BYTES:
        return memoryview(bytearray(data))
    import ctypes

    return _memory_at(ctypes.addressof(ctypes.c_char.from_buffer(data)), len(data), outcome.owner)


def _tensor_on(memory: memoryview, dtype: Any, shape: tuple[int, ...]) -> Any:
    torch = sys.modules["torch"]
    return torch.frombuffer(memory, dtype=dtype).reshape(shape) if memory else torch.empty(shape, dtype=dtype)


def _view_on(memory: Any, letter: str, shape: tuple[int, ...]) -> Any:
    try:
        return memory.cast(letter, shape) if memory else memory.cast(letter)
    except (TypeError, ValueError):  # A memoryview has no such type.
        return memory


def _count_rows(outcome: _Outcome, row: tuple[int, ...], itemsize: int) -> int:
    row_bytes = math.prod(row) * itemsize or 1
    for rank, size in enumerate(outcome.sizes):
        if size % row_bytes:
            raise MismatchError(
                f"rank {rank} gave {size} bytes, which is no whole number of rows of {row_bytes}", [rank]
            )
    return sum(outcome.sizes) // row_bytes


def _joined_array(outcome: _Outcome, like: _Array) -> Any:
    row = like.shape[1:]
    return like.like(_take_memory(outcome), (_count_rows(outcome, row, like.itemsize), *row))


def _scattered_into(room: _Array, outcome: _Outcome) -> Any:
    given = outcome.dtype or outcome.row.partition(" ")[2]
    # A long name is cut short.
    if "uint8" not in (given or "uint8", room.dtype) and not room.type_name.startswith(given.rstrip("…")):
        raise MismatchError(f"rank {outcome.source} gave {given}, but out holds {room.type_name}", [outcome.source])
    return room.result(0, outcome.sizes[0])


def _scattered_array(outcome: _Outcome, like: _Array | None) -> Any:
    """Only the root's call says what the elements are."""
    import ast

    lengths, _, foreign = (outcome.row or "[]").partition(" ")
    type_name = outcome.dtype or foreign
    try:
        row = tuple(json.loads(lengths))
        if like and like.type_name == type_name:
            return like.like(_take_memory(outcome), (_count_rows(outcome, row, like.itemsize), *row))
        if type_name == "bfloat16" and "torch" in sys.modules:
            return _tensor_on(
                _take_memory(outcome), sys.modules["torch"].bfloat16, (_count_rows(outcome, row, 2), *row)
            )
        try:
            import numpy
        except ImportError:
            letter = next((letter for letter, name in _FORMATS.items() if name == type_name), "")
            return _view_on(_take_memory(outcome), letter, (_count_rows(outcome, row, _TYPES.get(type_name, 1)), *row))
        described: Any = ast.literal_eval(foreign) if foreign else type_name.replace("bfloat", "uint")
        dtype = numpy.lib.format.descr_to_dtype(described)
        if dtype.hasobject:
            raise TypeError
        return numpy.ndarray((_count_rows(outcome, row, dtype.itemsize), *row), dtype, _take_memory(outcome))
    except (SyntaxError, TypeError, ValueError):
        raise MismatchError(f"cannot make an array of the root's rows, {outcome.row}; give an out") from None


# ---- Values ----

_PICKLE_PROTOCOL = 5
_encode_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode


def _to_json(value: Any, is_reduced: bool) -> Any:
    try:
        return _plain(value, is_reduced)
    except RecursionError:
        raise UsageError("the value holds itself, or is nested too deeply") from None


def _plain(value: Any, is_reduced: bool) -> Any:
    """What JSON can hold. It refuses what would arrive as something else."""
    advice = "" if is_reduced else "; connect(pickle=True) carries any object"
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        if value != value and not is_reduced:
            raise UsageError(f"the value holds NaN, which JSON cannot{advice}")
        return float(value)
    if isinstance(value, (list, tuple)):
        return [_plain(item, is_reduced) for item in value]
    if isinstance(value, dict):
        for key in value:
            # A reduction's result gets its keys back, if they are still distinct as text.
            if not (isinstance(key, str) or (is_reduced and isinstance(key, int) and _key_in_json(key) not in value)):
                raise UsageError(f"the value has the key {key!r}; expected strings, as in JSON{advice}")
        if len(value) == 1 and isinstance(value.get("base64"), str):
            raise UsageError(f"a dict whose one key is base64 would arrive as bytes{advice}")
        return {key: _plain(item, is_reduced) for key, item in value.items()}
    if isinstance(value, (bytes, bytearray)):
        return {"base64": base64.b64encode(value).decode()}
    # Dates and records would turn into numbers and lists.
    is_numeric = getattr(getattr(value, "dtype", None), "kind", "f") not in "mMV"
    is_array = type(value).__module__ == "numpy" or hasattr(value, "__array_interface__") or _as_array(value)
    listed = value.tolist() if is_array and is_numeric and hasattr(value, "tolist") else value
    if type(listed) is type(value):
        raise UsageError(f"a {type(value).__name__} is not JSON, bytes or an array of numbers{advice}")
    return _plain(listed, is_reduced)


def _encode_value(value: Any, may_pickle: bool) -> tuple[str, bytes]:
    """Its form and its bytes. What a shell rank is likely to want is never pickled."""
    is_simple = (
        value is None or type(value) in (str, bytes, bool) or (type(value) in (int, float) and abs(value) < 1e300)
    )
    if may_pickle and not is_simple:
        import pickle

        try:
            return "p", pickle.dumps(value, _PICKLE_PROTOCOL)
        except (pickle.PickleError, TypeError, AttributeError, RecursionError) as cause:
            raise UsageError(f"cannot pickle the value: {cause}") from cause
    if isinstance(value, (bytes, bytearray)):
        return "b", bytes(value)
    if isinstance(value, str):
        with contextlib.suppress(UnicodeEncodeError):
            return "t", value.encode()
    try:
        text = _encode_json(_to_json(value, is_reduced=False))
    except (ValueError, RecursionError) as cause:
        raise UsageError(f"cannot write the value as JSON: {cause}") from None
    if "Infinity" in text:
        text = re.sub(r'("(?:[^"\\]+|\\.)*")|Infinity', lambda match: match[1] or "1e999", text)
    # For half of a surrogate pair, Python's escape is also JSON's.
    return "j", text.encode(errors="backslashreplace")


def _shared(value: Any) -> Any:
    if _as_array(value) and not isinstance(value, (bytes, bytearray)):
        raise UsageError("a shared value cannot be an array; give a list, or bytes")
    plain = _to_json(value, is_reduced=False)
    try:
        json.dumps(plain, allow_nan=False)
    except ValueError:
        raise UsageError("a shared value cannot hold an infinity; give it as text") from None
    return plain


def _decode_value(form: str, data: memoryview, may_unpickle: bool, giver: int) -> Any:
    if form == "j":
        return _decode_json(str(data, "utf-8"))
    if form == "p":
        if not may_unpickle:
            raise MismatchError(f"rank {giver} gave a pickle, which only connect(pickle=True) takes", [giver])
        import pickle

        return pickle.loads(data)
    if form != "b":
        with contextlib.suppress(UnicodeDecodeError):
            return str(data, "utf-8")
    return data.tobytes()


def _as_bytes(entries: dict[str, Any]) -> Any:
    if len(entries) == 1 and isinstance(entries.get("base64"), str):
        with contextlib.suppress(ValueError):
            return base64.b64decode(entries["base64"], validate=True)
    return entries


_decode_json = json.JSONDecoder(object_hook=_as_bytes).decode


def _key_in_json(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def _reduced_like(result: Any, given: Any) -> Any:
    """With the keys that were given. The only strings among a reduction's results are NaN and the infinities."""
    if isinstance(result, dict):
        return {key: _reduced_like(result[_key_in_json(key)], item) for key, item in given.items()}
    if isinstance(result, list):
        return [_reduced_like(*pair) for pair in zip(result, given)]
    return float(result) if isinstance(result, str) else result
