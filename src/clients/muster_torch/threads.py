"""A group's threads, which start when they are first needed. The engine moves data without them."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from typing import Callable, Iterator

_WATCH_SECONDS = 0.05
_STALL_SECONDS = 0.5
_MOST_COMPLETERS = 8

_Task = Callable[[], object]


class Threads:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: list[threading.Thread] = []
        self._completers: list[threading.Thread] = []
        self._queue: queue.SimpleQueue[tuple[_Task, _Task] | None] = queue.SimpleQueue()
        self._watcher: threading.Thread | None = None
        self._deadlines: dict[object, tuple[float, _Task]] = {}
        self._has_deadlines, self._has_ended = threading.Event(), False

    def in_turn(self, wait: _Task, complete: _Task) -> None:
        """Runs both after those that were given earlier, so that callbacks start their collectives in one order."""
        # A future's callback may start a collective and wait for its future, as PowerSGD's does.
        if threading.current_thread() in self._completers or self._has_ended:
            wait()
            complete()
            return
        if not self._completers:
            self._add_completer(1)
        self._queue.put((wait, complete))

    def apart(self, task: _Task) -> None:
        with self._lock:
            self._start(task)

    @contextlib.contextmanager
    def watch(self, seconds: float, expire: _Task) -> Iterator[None]:
        """Has `expire` called if the block takes longer."""
        if not self._watcher:
            with self._lock:
                self._watcher = self._watcher or self._start(self._watch_all)
        key = object()
        self._deadlines[key] = time.monotonic() + seconds, expire
        if not self._has_deadlines.is_set():
            self._has_deadlines.set()
        try:
            yield
        finally:
            self._deadlines.pop(key, None)

    def end(self) -> None:
        """Python must not end while one of them is inside torch."""
        self._has_ended = True
        self._queue.put(None)
        self._has_deadlines.set()
        while True:
            others = [each for each in self._started if each.is_alive() and each is not threading.current_thread()]
            if not others:
                return
            others[0].join()

    def _start(self, task: _Task) -> threading.Thread:
        thread = threading.Thread(target=task, name="muster-torch", daemon=True)
        thread.start()
        self._started = [*(each for each in self._started if each.is_alive()), thread]
        return thread

    def _add_completer(self, most: int = _MOST_COMPLETERS) -> None:
        with self._lock:
            if len(self._completers) < most:
                self._completers.append(self._start(self._complete_all))

    def _complete_all(self) -> None:
        with self._lock:  # By now this thread is among the completers.
            pass
        for wait, complete in iter(self._queue.get, None):
            wait()
            # A callback may be waiting for a future that is behind it in the queue.
            with self.watch(_STALL_SECONDS, self._add_completer):
                complete()
            del wait, complete
        self._queue.put(None)

    def _watch_all(self) -> None:
        while not self._has_ended:
            self._has_deadlines.wait()
            time.sleep(_WATCH_SECONDS)
            self._has_deadlines.clear()
            for key, (deadline, expire) in self._deadlines.copy().items():
                self._has_deadlines.set()
                if time.monotonic() >= deadline and self._deadlines.pop(key, None) is not None:
                    expire()
