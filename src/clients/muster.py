"""A client for muster: one file, for Python 3.8 and later, that needs only the standard library.

    import muster

    job = muster.connect()
    metrics = job.allreduce({"loss": 0.25, "seen": 128})
    gradient = job.empty(1_000_000, "float32")
    job.allreduce(gradient, op="mean")

A value is bytes, anything that JSON can hold, or a numpy array. An array is reduced or broadcast in place; other
calls put theirs into `out`. One from `Client.empty`, or a contiguous view of it, is never copied.
"""

from __future__ import annotations

import base64
import functools
import json
import mmap
import os
import shutil
import socket
import subprocess
import sys
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from numpy.typing import DTypeLike, NDArray

__all__ = [
    "Client",
    "Error",
    "MismatchError",
    "PeerLostError",
    "SystemError",
    "TimeoutError",
    "UsageError",
    "connect",
]

_T = TypeVar("_T")
_KEPT_REQUESTS = 1024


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


class TimeoutError(Error):
    """Some ranks did not arrive in time."""

    kind = "timeout"


class PeerLostError(Error):
    """A rank died, left or aborted."""

    kind = "peer_lost"


class MismatchError(Error):
    """The ranks did not make the same call."""

    kind = "mismatch"


_ERROR_OF_STATUS = {1: SystemError, 2: UsageError, 3: TimeoutError, 4: PeerLostError, 5: MismatchError}
_ERROR_OF_KIND = {error.kind: error for error in _ERROR_OF_STATUS.values()}


def connect(world: str | None = None, *, timeout: float | str | None = None) -> Client:
    """Waits until `world`, by default that of this process's role, has formed, and returns a client of it."""
    return Client(_find_agent(world, timeout), world, timeout=timeout)


def _find_agent(world: str | None, timeout: float | str | None) -> str:
    # Only muster can tell whether $MUSTER_SOCKET is still ours: the children of a nested launcher all inherit one.
    program = shutil.which("muster")
    if not program:
        if not os.environ.get("MUSTER_SOCKET"):
            raise UsageError("muster is not on the PATH, and MUSTER_SOCKET is not set")
        return os.environ["MUSTER_SOCKET"]
    flags = {"owner": os.getpid(), "world": world, "timeout": timeout}
    command = [program, "join", *(f"--{name}={value}" for name, value in flags.items() if value is not None)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as join:
        try:
            path, said = _await_output(join)
        finally:
            join.kill()
    if join.returncode != 0:
        reason = said.decode(errors="replace").replace("muster: ", "", 1).strip()
        raise _ERROR_OF_STATUS.get(join.returncode, SystemError)(reason or f"muster join ended with {join.returncode}")
    os.write(2, said)
    return os.fsdecode(path[:-1])


def _await_output(program: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    """Passes on its notes of whom it waits for, and returns its output and its last words."""
    shown = 0
    while True:
        try:
            output, said = program.communicate(timeout=1)
            return output, said[shown:]
        except subprocess.TimeoutExpired as waiting:
            shown += os.write(2, (waiting.stderr or b"")[shown:])


class Client:
    """This rank in one world. Threads may share it, and a call that waits holds up no other.

    Every `timeout` is in seconds, or a text such as "5m" or "none".
    """

    rank: int
    size: int

    def __init__(self, path: str, world: str | None = None, *, timeout: float | str | None = None) -> None:
        """A client of the agent whose socket is at `path`. `connect` finds that path."""
        self._path = path
        self._world = world
        self._idle: list[_Channel] = []
        # By an array's id: the array, the arguments of its last all-reduce, and the request that they made.
        self._repeats: dict[int, tuple[weakref.ref[Any], object, bytes]] = {}
        _clients.add(self)
        self.call("join", timeout=timeout)
        role = self.call("role")
        self.rank, self.size = role["rank"], role["size"]

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = "float64") -> NDArray[Any]:
        """A new numpy array, of zeros, in memory that the agent works on directly."""
        import numpy

        layout = numpy.broadcast_to(numpy.empty((), dtype), shape)
        if layout.dtype.hasobject:
            raise UsageError(f"dtype is {layout.dtype}; Python objects cannot be shared")
        return _mapped_bytes(layout.nbytes)[: layout.nbytes].view(layout.dtype).reshape(layout.shape)

    def barrier(self, name: str | None = None, *, timeout: float | str | None = None) -> None:
        """Returns when every rank has arrived."""
        self._exchange(_cached_request("barrier", name=name, world=self._world, timeout=timeout))

    def allreduce(
        self, value: _T, op: str = "sum", *, dtype: str | None = None, timeout: float | str | None = None
    ) -> _T:
        """Combines every rank's numbers by sum, min, max, product, mean, all, any, band, bor or bxor."""
        known = self._repeats.get(id(value))
        if known and known[0]() is value and known[1] == (op, dtype, timeout, _layout(value)):
            self._exchange(known[2])
            return value
        result: _T = self._reduce("allreduce", value, op, dtype, None, timeout)
        if result is value and _is_array(value):
            self._remember(value, op, dtype, timeout)
        return result

    def reduce(
        self, value: _T, op: str = "sum", *, root: int = 0, dtype: str | None = None, timeout: float | str | None = None
    ) -> _T | None:
        """Like `allreduce`, but ranks other than `root` get None."""
        result: _T | None = self._reduce("reduce", value, op, dtype, root, timeout)
        return result

    def reduce_scatter(
        self, value: _T, op: str = "sum", *, dtype: str | None = None, timeout: float | str | None = None
    ) -> _T:
        """Like `allreduce`, but returns only this rank's slice. An array is cut as if it were flat."""
        result: _T = self._reduce("reduce_scatter", value, op, dtype, None, timeout)
        return result

    def broadcast(self, value: Any = None, *, root: int = 0, timeout: float | str | None = None) -> Any:
        """Returns the value of `root`. If that is an array, every rank gives one of its size, to be filled."""
        if not _is_array(value):
            return self._move("broadcast", value if self.rank == root else None, None, root=root, timeout=timeout)
        result = self._call_with_array(
            "broadcast", value, self.rank == root, self.rank != root, root=root, timeout=timeout
        )
        if result is not value:
            raise MismatchError(f"rank {root} broadcast {result.nbytes} bytes, but this array has {value.nbytes}")
        return value

    def allgather(self, value: Any, *, out: NDArray[Any] | None = None, timeout: float | str | None = None) -> Any:
        """Returns a list of every rank's value. Arrays go end to end into `out`."""
        return self._move("allgather", value, out, timeout=timeout)

    def gather(
        self, value: Any, *, root: int = 0, out: NDArray[Any] | None = None, timeout: float | str | None = None
    ) -> Any:
        """Like `allgather`, but ranks other than `root` get None."""
        return self._move("gather", value, out if self.rank == root else None, root=root, timeout=timeout)

    def scatter(
        self, values: Any = None, *, root: int = 0, out: NDArray[Any] | None = None, timeout: float | str | None = None
    ) -> Any:
        """Rank i gets item i of the root's list, or in `out` slice i of its array."""
        if self.rank != root and out is not None:
            return self._call_with_array("scatter", out, False, True, root=root, timeout=timeout)
        return self._move("scatter", values if self.rank == root else None, out, root=root, timeout=timeout)

    def alltoall(self, values: Any, *, out: NDArray[Any] | None = None, timeout: float | str | None = None) -> Any:
        """Rank i gets item i of every rank's list, or in `out` slice i of every rank's array."""
        return self._move("alltoall", values, out, timeout=timeout)

    def send(self, rank: int, value: Any, *, tag: int = 0, timeout: float | str | None = None) -> None:
        """Returns once the agent of `rank` has the value."""
        self._move("send", value, None, to=rank, tag=tag, timeout=timeout)

    def recv(
        self, rank: int, *, tag: int = 0, out: NDArray[Any] | None = None, timeout: float | str | None = None
    ) -> Any:
        """Returns the next value that `rank` sent with this tag. An array goes into `out`."""
        params: dict[str, Any] = {"from": rank, "tag": tag, "timeout": timeout}
        if out is None:
            return _with_bytes(self.call("recv", **params))
        return self._call_with_array("recv", _require_array(out), False, True, **params)

    def shard(self, items: Iterable[_T]) -> list[_T]:
        """Returns this rank's share of the items."""
        listed = list(items)
        return [listed[index] for index in self.call("shard", items=list(range(len(listed))))]

    def abort(self, message: str | None = None) -> None:
        """Fails the world, so that every rank's calls raise PeerLostError with this message."""
        self.call("abort", message=message)

    def call(self, method: str, /, **params: Any) -> Any:
        """Calls any JSON-RPC method, such as `role`, `status`, `address`, `port` or `leave`."""
        for name in ("file", "out"):
            if params.get(name) is not None:  # The agent has another working directory.
                params[name] = os.path.join(os.getcwd(), os.fsdecode(params[name]))
        return self._exchange(_request(method, **{"world": self._world, **params}))

    def close(self) -> None:
        """Frees the idle connections and their buffers. The rank stays in the job."""
        self._idle.clear()
        self._repeats.clear()

    def _remember(self, array: Any, op: str, dtype: str | None, timeout: float | str | None) -> None:
        """A training loop all-reduces the same few arrays again and again, and locating one takes microseconds."""
        place = _locate(array)
        if not place:
            return
        if len(self._repeats) >= _KEPT_REQUESTS:
            self._repeats.clear()
        request = self._array_request(
            "allreduce", array, place, _reduced_type(array.dtype, dtype), op=op, timeout=timeout
        )
        self._repeats[id(array)] = weakref.ref(array), (op, dtype, timeout, _layout(array)), request

    def _array_request(self, method: str, array: NDArray[Any], place: _Place, dtype: str, **params: Any) -> bytes:
        count = array.nbytes if dtype == "uint8" else array.size
        return _cached_request(
            method, file=place.path, offset=place.offset, count=count, dtype=dtype, world=self._world, **params
        )

    def _reduce(
        self, method: str, value: Any, op: str, dtype: str | None, root: int | None, timeout: float | str | None
    ) -> Any:
        if not _is_array(value):
            return _with_floats(self.call(method, value=value, op=op, dtype=dtype, root=root, timeout=timeout))
        own = _reduced_type(value.dtype, dtype)
        return self._call_with_array(
            method, value, True, root in (None, self.rank), own, op=op, root=root, timeout=timeout
        )

    def _move(self, method: str, value: Any, out: NDArray[Any] | None, **params: Any) -> Any:
        if _is_array(value):
            return self._call_with_array(method, value, True, False, out=out, **params)
        if out is not None:
            raise UsageError(f"out is for arrays, but {method} was given a {type(value).__name__}")
        return _with_bytes(self.call(method, value=value, **params))

    def _call_with_array(
        self,
        method: str,
        array: NDArray[Any],
        reads: bool,
        writes: bool,
        dtype: str | None = None,
        out: NDArray[Any] | None = None,
        **params: Any,
    ) -> Any:
        """Names `array`, or a copy, as the call's file. Returns the part of it, or of `out`, that has the result."""
        if writes and not array.flags.writeable:
            raise UsageError(f"{method} works in place, but the array is read-only")
        dtype = dtype or _moved_type(array.dtype)
        channel = self._take_channel()
        place, staged = _locate(array), None
        if not place:
            place, staged = channel.stage("file", array)
            if reads:
                staged[...] = array
        target, start = array, place.offset
        if out is not None:
            _check_out(out, array)
            target, start, writes, staged = out, 0, True, None
            # The method has no offset or count for its `out`.
            room = _locate(out)
            if not room or room.path == place.path or room.file_bytes != out.nbytes:
                room, staged = channel.stage("out", out)
            params["out"] = room.path
        result = channel.exchange(self._array_request(method, array, place, dtype, **params))
        try:
            return _collect(target, staged if writes else None, result, start)
        finally:
            self._idle.append(channel)

    def _take_channel(self) -> _Channel:
        try:
            return self._idle.pop()
        except IndexError:
            return _Channel(self._path)

    def _exchange(self, request: bytes) -> Any:
        channel = self._take_channel()
        result = channel.exchange(request)
        self._idle.append(channel)
        return result


class _Channel:
    """A connection that carries one call at a time, and the buffers through which its ordinary arrays pass."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._buffers: dict[str, tuple[_Place, NDArray[Any]]] = {}
        self._socket = socket.socket(socket.AF_UNIX)
        weakref.finalize(self, self._socket.close).atexit = False  # The program's own exit handlers may call.
        self._socket.setblocking(True)
        try:
            # By way of a descriptor, since a socket's address has room for only 107 bytes.
            handle = os.open(path, os.O_PATH)
            try:
                self._socket.connect(f"/proc/self/fd/{handle}")
            finally:
                os.close(handle)
        except OSError as cause:
            raise SystemError(f"cannot reach the agent at {path}: {cause.strerror}") from None

    def exchange(self, request: bytes) -> Any:
        try:
            self._socket.sendall(request, socket.MSG_NOSIGNAL)
            pieces = [self._socket.recv(65536)]
            while pieces[-1][-1:] not in (b"\n", b""):
                pieces.append(self._socket.recv(65536))
        except ConnectionError:
            pieces = [b""]
        except BaseException:
            # Hanging up tells the agent that the call is abandoned, as after a KeyboardInterrupt.
            self._socket.close()
            raise
        if not pieces[-1]:
            raise PeerLostError(f"this rank's agent, at {self._path}, has ended")
        reply = _decode(b"".join(pieces).decode())[0]
        if "error" in reply:
            error = reply["error"]
            raise _ERROR_OF_KIND.get(error["data"]["kind"], SystemError)(error["message"], error["data"]["ranks"])
        return reply["result"]

    def stage(self, name: str, like: NDArray[Any]) -> tuple[_Place, NDArray[Any]]:
        """Mapped room for a copy of the array."""
        import numpy

        kept = self._buffers.get(name)
        if not kept or kept[1].size < like.nbytes:
            # Pages cost nothing until they are touched.
            memory = _mapped_bytes(2 * like.nbytes)
            kept = self._buffers[name] = _mapped[_address(memory)], memory
        return kept[0], numpy.ndarray(like.shape, like.dtype, kept[1])


class _Place(NamedTuple):
    """Where an array lies, as the agent can find it."""

    path: str
    offset: int
    file_bytes: int


_clients: weakref.WeakSet[Client] = weakref.WeakSet()
# By the address of their first byte.
_mapped: dict[int, _Place] = {}


def _after_fork() -> None:
    """A child must not read its parent's replies, nor name its parent's descriptors."""
    for client in _clients:
        client.close()
    for address, place in list(_mapped.items()):
        _mapped[address] = place._replace(path=f"/proc/{os.getpid()}/fd/{os.path.basename(place.path)}")


os.register_at_fork(after_in_child=_after_fork)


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

    size, descriptor = max(size, 1), None
    try:
        descriptor = _anonymous_file()
        os.ftruncate(descriptor, size)
        memory = numpy.frombuffer(mmap.mmap(descriptor, size), "uint8")
    except OSError as cause:
        if descriptor is not None:
            os.close(descriptor)
        raise SystemError(f"cannot map {size} bytes: {cause.strerror}") from None
    address = _address(memory)
    _mapped[address] = _Place(f"/proc/{os.getpid()}/fd/{descriptor}", 0, size)
    weakref.finalize(memory, _forget, address, descriptor).atexit = False
    return memory


def _forget(address: int, descriptor: int) -> None:
    del _mapped[address]
    os.close(descriptor)


def _address(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _locate(array: NDArray[Any]) -> _Place | None:
    flags = array.flags
    if flags.owndata or not (flags.c_contiguous and flags.aligned):
        return None
    address = _address(array)
    if address in _mapped:
        return _mapped[address]
    for start, place in _mapped.copy().items():
        if start < address < start + place.file_bytes:
            return _Place(place.path, address - start, place.file_bytes)
    return None


def _layout(array: Any) -> object:
    """All that a program can change about an array and that bears on a request."""
    return array.dtype, array.flags.num


def _is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def _require_array(out: NDArray[Any]) -> NDArray[Any]:
    if not _is_array(out):
        raise UsageError(f"out is a {type(out).__name__}; expected a numpy array")
    return out


def _check_out(out: NDArray[Any], array: NDArray[Any]) -> None:
    if _require_array(out).dtype != array.dtype:
        raise UsageError(f"out holds {out.dtype}; expected the {array.dtype} of the value")
    if not out.flags.writeable:
        raise UsageError("out is read-only")


_TYPES = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64", "bool"]
_TYPES += ["int16", "uint16", "complex64", "complex128"]


@functools.lru_cache
def _reduced_type(own: Any, given: str | None) -> str:
    if given == "bfloat16" and own in ("int16", "uint16"):  # numpy has no such type of its own.
        return given
    if str(own) not in _TYPES:
        raise UsageError(f"the array holds {own}; expected one of {', '.join(_TYPES)}")
    if given is not None and own != given:
        raise UsageError(f"dtype is {given}, but the array holds {own}")
    return str(own)


@functools.lru_cache
def _moved_type(own: Any) -> str:
    if own.hasobject:
        raise UsageError("the array holds Python objects; expected numbers, or give a list")
    return str(own) if str(own) in _TYPES else "uint8"


def _collect(target: NDArray[Any], staged: NDArray[Any] | None, result: Any, start: int) -> Any:
    """The part of `target` that a call has filled, once it is copied from `staged`."""
    if result is None:
        return None
    size = result["bytes"]
    if size == target.nbytes:
        if staged is not None:
            target[...] = staged
        return target
    if size > target.nbytes or size % target.itemsize:
        raise MismatchError(f"the result has {size} bytes, which do not fit {target.size} elements of {target.dtype}")
    first = (result.get("offset", start) - start) // target.itemsize
    part = slice(first, first + size // target.itemsize)
    if staged is not None:
        target.flat[part] = staged.reshape(-1)[part]
    return target.reshape(-1)[part]


def _to_json(value: object) -> object:
    if isinstance(value, (bytes, bytearray)):
        return {"base64": base64.b64encode(value).decode()}
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, (numpy.generic, numpy.ndarray)):
        return value.tolist()
    advice = "; give tensor.numpy()" if hasattr(value, "numpy") else ""
    raise TypeError(f"a {type(value).__name__} is not JSON, bytes or a numpy array{advice}")


_encode = json.JSONEncoder(separators=(",", ":"), default=_to_json).encode
_decode = json.JSONDecoder().raw_decode


def _request(method: str, /, **params: Any) -> bytes:
    given = {name: value for name, value in params.items() if value is not None or name == "value"}
    try:
        return _encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": given}).encode() + b"\n"
    except (TypeError, ValueError) as cause:
        raise UsageError(f"cannot call {method}: {cause}") from None


_cached_request = functools.lru_cache(maxsize=_KEPT_REQUESTS, typed=True)(_request)


def _with_floats(result: Any) -> Any:
    """The only strings among a reduction's results are NaN and the infinities."""
    if isinstance(result, dict):
        return {key: _with_floats(item) for key, item in result.items()}
    if isinstance(result, list):
        return [_with_floats(item) for item in result]
    return float(result) if isinstance(result, str) else result


def _with_bytes(result: Any) -> Any:
    if isinstance(result, list):
        return [_with_bytes(item) for item in result]
    if not isinstance(result, dict):
        return result
    if len(result) == 1 and isinstance(result.get("base64"), str):
        return base64.b64decode(result["base64"])
    return {key: _with_bytes(item) for key, item in result.items()}
