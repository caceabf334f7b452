"""Operations that are under way. The engine moves their data by itself; threads here only complete them for torch."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
from datetime import timedelta
from typing import Any, Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from . import client

_THREAD = "muster-torch"
_WATCH_SECONDS = 0.05


class Finished(dist.Work):
    """An operation that its caller has waited for already."""

    def __init__(self, results: list[Tensor]) -> None:
        super().__init__()
        self._results = results

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return True

    def exception(self) -> Exception | None:
        return None

    def result(self) -> list[Tensor]:
        return self._results

    def get_future(self) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(self._results)
        return future


class Pending(dist.Work):
    """`explain` turns an error of muster's into the one to raise. A message's `patience` counts from its wait."""

    def __init__(
        self,
        requests: Sequence[client.Request],
        results: list[Tensor],
        explain: Callable[[client.Error], Exception],
        helpers: Helpers,
        peer: int | None = None,
        patience: float | None = None,
    ) -> None:
        super().__init__()
        self._requests, self._results, self._explain, self._helpers = requests, results, explain, helpers
        self._peer, self._patience = peer, patience
        self._expired: client.Error | None = None
        self._promise: Future[Any] | None = None
        self._future: Future[Any] | None = None
        self.profiled: Future[Any] | None = None
        """Done once the profiler has seen the end."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        """As with Gloo, a collective goes on after this timeout, and a message does not."""
        seconds = timeout.total_seconds() if timeout else 0
        if self._patience is not None and not self.is_completed():
            with self._helpers.watch(self, seconds if seconds > 0 else self._patience):
                self._conclude()
        elif seconds > 0:
            deadline, pause = time.monotonic() + seconds, 1e-5
            while not self.is_completed():
                if time.monotonic() >= deadline:
                    reason = f"the wait timed out after {seconds:g} s; muster status shows who is late"
                    raise self._explain(client.TimeoutError(reason))
                time.sleep(pause)
                pause = min(2 * pause, 0.002)
        self._conclude()
        if self.profiled is not None and threading.current_thread().name != _THREAD:
            self.profiled.wait()
        return True

    def is_completed(self) -> bool:
        return all(request.done() for request in self._requests)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if self.is_completed():
                self._conclude()
        except Exception as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def source_rank(self) -> int:
        self.wait()
        return int(self._requests[0].wait())

    _source_rank = source_rank

    def get_future(self) -> Future[Any]:
        future = self._future
        if future is None:
            future = self.promise()
            self.complete_later()
        return future

    def promise(self) -> Future[Any]:
        promise: Future[Any] = Future()
        # To torch's C++, an exception that was set is a value like any other. One that a callback raises is an error.
        self._future = promise.then(lambda settled: settled.wait())
        self._promise = promise
        return self._future

    def complete_later(self) -> None:
        if self._patience is None:
            self._helpers.complete(self)
        else:  # Messages end in any order.
            _start(self.complete)

    def complete(self) -> None:
        failure = None
        try:
            self.wait()
        except Exception as error:
            failure = error
        with self._helpers.lock:
            promise, self._promise = self._promise, None
        if promise is not None and failure:
            promise.set_exception(failure)
        elif promise is not None:
            promise.set_result(self._results)

    def expire(self, seconds: float) -> None:
        whom = "any rank" if self._peer is None else f"rank {self._peer}"
        ranks = [] if self._peer is None else [self._peer]
        self._expired = client.TimeoutError(f"timed out after {seconds:g} s waiting for {whom}", ranks)
        self._requests[0]._stop()

    def _conclude(self) -> None:
        try:
            for request in self._requests:
                request.wait()
        except client.Error as error:
            raise self._explain(self._expired or error) from None


class Helpers:
    """A group's two threads, which start when they are first needed."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._queue: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()
        self._completer: threading.Thread | None = None
        self._watcher: threading.Thread | None = None
        self._waits: dict[object, tuple[Pending, float, float]] = {}
        self._is_waiting, self._has_ended = threading.Event(), False

    def complete(self, work: Pending) -> None:
        # A future's callback may start a collective and wait for its future, as PowerSGD's does.
        if threading.current_thread() is self._completer or self._has_ended:
            work.complete()
            return
        with self.lock:
            self._completer = self._completer or _start(self._complete_all)
        self._queue.put(work)

    @contextlib.contextmanager
    def watch(self, work: Pending, seconds: float) -> Any:
        """Ends the work if the block takes longer."""
        key = object()
        if seconds < math.inf:
            with self.lock:
                self._watcher = self._watcher or _start(self._watch_all)
            self._waits[key] = work, seconds, time.monotonic() + seconds
            if not self._is_waiting.is_set():
                self._is_waiting.set()
        try:
            yield
        finally:
            self._waits.pop(key, None)

    def end(self) -> None:
        """Python must not end while one of them is inside torch."""
        self._has_ended = True
        self._queue.put(None)
        self._is_waiting.set()
        for thread in (self._completer, self._watcher):
            if thread and thread is not threading.current_thread():
                thread.join()

    def _complete_all(self) -> None:
        while True:
            work = self._queue.get()
            if work is None:
                return
            work.complete()
            del work

    def _watch_all(self) -> None:
        while not self._has_ended:
            self._is_waiting.wait()
            time.sleep(_WATCH_SECONDS)
            self._is_waiting.clear()
            for key, (work, seconds, deadline) in self._waits.copy().items():
                self._is_waiting.set()
                if time.monotonic() >= deadline and self._waits.pop(key, None) is not None:
                    work.expire(seconds)


def _start(task: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=task, name=_THREAD, daemon=True)
    thread.start()
    return thread


def record(title: str, inputs: Sequence[Tensor]) -> Callable[[Pending], None]:
    """Opens an event of torch's profiler. Returns what has it last as long as a work."""
    event = torch.autograd._record_function_with_args_enter(title, *inputs)

    def follow(work: Pending) -> None:
        work.profiled = torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(event, work.promise())
        work.complete_later()

    return follow
