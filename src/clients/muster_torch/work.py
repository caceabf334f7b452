"""Operations that are under way, as torch knows them."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from datetime import timedelta
from typing import Any, Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from . import client
from .eager import never_compiled
from .threads import Threads


@never_compiled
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


@never_compiled
class Pending(dist.Work):
    """As with Gloo, once it is seen to have ended, its future is done and that future's callbacks have run.

    `explain` turns an error of muster's into the one to raise. A message's `patience` counts from its wait.
    """

    def __init__(
        self,
        requests: Sequence[client.Request],
        results: list[Tensor],
        explain: Callable[[client.Error], Exception],
        threads: Threads,
        peer: int | None = None,
        patience: float | None = None,
    ) -> None:
        super().__init__()
        self._requests, self._results, self._explain, self._threads = requests, results, explain, threads
        self._peer, self._patience = peer, patience
        self._expired: client.Error | None = None
        self._promise: Future[Any] | None = None
        self._future: Future[Any] | None = None
        self._profiled: Future[None] | None = None
        # Held while the callbacks run, which may themselves wait for this work.
        self._lock = threading.RLock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._await_requests(timeout.total_seconds() if timeout else 0)
        self._settle()
        failure = self._failure()
        if failure:
            raise failure
        return True

    def is_completed(self) -> bool:
        """Completes the future if it can, unless another thread is doing so."""
        if not self._has_ended() or not self._lock.acquire(blocking=False):
            return False
        try:
            self._settle()
        finally:
            self._lock.release()
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._failure() if self._has_ended() else None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def source_rank(self) -> int:
        self.wait()
        return int(self._requests[0].wait())

    _source_rank = source_rank

    def get_future(self) -> Future[Any]:
        if self._future is not None:
            return self._future
        with self._lock:
            if self._future is None:
                self._promise = Future()
                # To torch's C++, an exception that was set is just a value. One that a callback raises is an error.
                self._future = self._promise.then(lambda settled: settled.wait())
        if not self.is_completed():
            self.complete_later()
        return self._future

    def complete_later(self) -> None:
        if self._patience is None:
            self._threads.in_turn(self._await_requests, self.is_completed)
        else:  # Messages end in any order.
            self._threads.apart(self._complete)

    def end_event(self, event: Any) -> None:
        """Has it last as long as this work. The profiler calls an event asynchronous if another thread ends it."""
        ended: Future[None] = Future()
        self._profiled = torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(event, ended)

        def follow() -> None:
            self._wait_for_each()
            ended.set_result(None)

        self._threads.apart(follow)

    def _complete(self) -> None:
        self._await_requests()
        self.is_completed()

    def _has_ended(self) -> bool:
        return all(request.done() for request in self._requests)

    def _await_requests(self, seconds: float = 0) -> None:
        """As with Gloo, a collective goes on after this timeout, and a message does not."""
        if self._has_ended():
            return
        if self._patience is not None:
            seconds = seconds if seconds > 0 else self._patience
            with self._threads.watch(seconds, functools.partial(self._expire, seconds)):
                self._wait_for_each()
        elif seconds <= 0:
            self._wait_for_each()
        else:
            deadline, pause = time.monotonic() + seconds, 1e-5
            while not self._has_ended():
                if time.monotonic() >= deadline:
                    reason = f"the wait timed out after {seconds:g} s; muster status shows who is late"
                    raise self._explain(client.TimeoutError(reason))
                time.sleep(pause)
                pause = min(2 * pause, 0.002)

    def _wait_for_each(self) -> None:
        for request in self._requests:
            with contextlib.suppress(client.Error):
                request.wait()

    def _expire(self, seconds: float) -> None:
        whom = "any rank" if self._peer is None else f"rank {self._peer}"
        ranks = [] if self._peer is None else [self._peer]
        self._expired = client.TimeoutError(f"timed out after {seconds:g} s waiting for {whom}", ranks)
        self._requests[0]._stop()

    def _failure(self) -> Exception | None:
        """Of requests that have ended."""
        try:
            for request in self._requests:
                request.wait()
        except client.Error as error:
            return self._explain(self._expired or error)
        return None

    def _settle(self) -> None:
        if self._profiled is not None:
            self._profiled.wait()
        with self._lock:
            promise, self._promise = self._promise, None
            if promise is None:
                return
            failure = self._failure()
            if failure:
                promise.set_exception(failure)
            else:
                promise.set_result(self._results)


def record(title: str, inputs: Sequence[Tensor]) -> Any:
    """Opens an event of torch's profiler, for `Pending.end_event`."""
    return torch.autograd._record_function_with_args_enter(title, *inputs)
