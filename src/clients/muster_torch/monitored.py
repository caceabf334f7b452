"""`monitored_barrier`, made of messages so that it fails nothing. Programs match the wording of torch's errors."""

from __future__ import annotations

import contextlib
import time

from . import client

# torch's own tags are below this.
_FIRST_TAG = 2**31


def barrier(world: client.Client, number: int, seconds: float, waits_for_all: bool, patience: float) -> None:
    """`number` counts these barriers, so that a rank that was late for one cannot pass for being at the next."""
    tag = _FIRST_TAG + number % _FIRST_TAG
    if world.rank == 0:
        failure = _call_roll(world, tag, seconds, waits_for_all)
        for rank in range(1, world.size):
            with contextlib.suppress(client.Error):
                world.send(rank, failure, tag=tag, timeout=patience)
    else:
        try:
            world.send(0, None, tag=tag, timeout=patience)
            failure = world.recv(0, tag=tag, timeout=max(seconds, patience))
        except client.Error as error:
            failure = str(error)
        failure = failure and (
            f"Rank {world.rank} successfully reached monitoredBarrier, but received errors while waiting for "
            f"send/recv from rank 0: {failure}"
        )
    if failure:
        raise RuntimeError(failure)


def _call_roll(world: client.Client, tag: int, seconds: float, waits_for_all: bool) -> str | None:
    if seconds <= 0 and world.size > 1:
        return "Rank 0 timed out in monitoredBarrier after 0 ms"
    deadline = time.monotonic() + seconds
    absent: dict[int, client.Error] = {}
    for rank in range(1, world.size):
        try:
            world.recv(rank, tag=tag, timeout=max(deadline - time.monotonic(), 0.01))
        except client.Error as error:
            absent[rank] = error
            if not waits_for_all:
                break
    if not absent:
        return None
    who = f"{'Ranks' if waits_for_all else 'Rank'} {', '.join(map(str, absent))}"
    return f"{who} failed to pass monitoredBarrier in {1000 * seconds:.0f} ms: {next(iter(absent.values()))}"
