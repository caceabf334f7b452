"""Forms a world for a process group, through torch's store.

torch's ranks need not be muster's, and only a group's members take part in making it. So each member starts an agent
for the group, whose rendezvous is a private directory. The one entry that rank 0's agent writes there travels through
torch's store to the directories of the others.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import subprocess
import tempfile
import threading
import time
from concurrent import futures
from pathlib import Path
from typing import TYPE_CHECKING, Callable, NamedTuple

from . import client

if TYPE_CHECKING:
    from torch.distributed import Store

_KEY = "muster/offer"
# What describes the rank that this process is in, or would bound calls that torch gives a timeout.
_OUTER = re.compile("MUSTER_(RANK|SIZE|SOURCE|SOCKET|JOB|RENDEZVOUS|WORLD|LAUNCH|TIMEOUT|REPLACEMENT)")
_KEPT = {"PATH", "HOME", "TMPDIR", "XDG_RUNTIME_DIR", "LD_LIBRARY_PATH", "GLOO_SOCKET_IFNAME"}

# The jobs that this process has joined, oldest first. A store outlives its groups, and may still offer these.
_joined: list[str] = []


class Agent:
    """This process's agent for one group, which ends with the process at the latest."""

    def __init__(self, job: str, rank: int, size: int, directory: str) -> None:
        # Another release on the PATH might not be able to serve this backend.
        program = client._find_program_of_wheel() or client._find_program()
        if not program:
            raise client.UsageError("muster is not on the PATH")
        flags = {"source": "muster", "rank": rank, "size": size, "job": job, "rendezvous": directory}
        variables = {
            name: value
            for name, value in os.environ.items()
            if name in _KEPT or (name.startswith("MUSTER_") and not _OUTER.fullmatch(name))
        }
        self._process = subprocess.Popen(
            [program, "agent", f"--owner={os.getpid()}", *(f"--{name}={value}" for name, value in flags.items())],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdout and self._process.stderr
        with self._process.stdout as output, self._process.stderr as errors:
            self.path = os.fsdecode(output.readline()[:-1])
            if not self.path:
                reason = errors.read().decode(errors="replace").replace("muster: ", "", 1).strip()
                client._fail(self._process.wait(), reason or "the agent ended at once", [])

    def end(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def meet(
    store: Store, group: str, rank: int, size: int, seconds: float, find_lost: Callable[[], dict[int, str]]
) -> tuple[Agent, client.Client]:
    """`find_lost` gives the ranks that are known to have ended, and their hosts."""
    deadline, losses = time.monotonic() + seconds, _Losses(find_lost, size)
    try:
        if rank == 0:
            return _lead(store, _name_job(group), size, seconds, losses)
        while True:
            offer = _await_offer(store, deadline, seconds, losses)
            with contextlib.suppress(_Outdated):
                return _follow(store, offer, rank, size, max(deadline - time.monotonic(), 0), losses)
    except client.PeerLostError as error:
        # The rank that it names may have left only because it saw the loss first.
        raise losses.look() or error from None


class _Losses:
    """Ends the wait for a rank that will never come. A look asks every rank, so a large group looks seldom."""

    def __init__(self, find_lost: Callable[[], dict[int, str]], size: int) -> None:
        self._find_lost, self._interval = find_lost, 1 + size / 10
        self._next_look = time.monotonic() + self._interval
        self._loss: client.Error | None = None

    def check(self) -> None:
        if time.monotonic() < self._next_look:
            return
        # Only at the next look, because a rank may have ended just after it saw the group form.
        if self._loss:
            raise self._loss
        self.look()
        self._next_look = time.monotonic() + self._interval

    def look(self) -> client.Error | None:
        with contextlib.suppress(client.Error):
            lost = {} if self._loss else self._find_lost()
            if lost:
                names = [f"rank {rank} on {host}" for rank, host in lost.items()]
                more = f" and {len(names) - 4} more" if len(names) > 4 else ""
                verb = "has" if len(names) == 1 else "have"
                self._loss = client.PeerLostError(f"{', '.join(names[:4])}{more} {verb} died or left", lost)
        return self._loss


class _Offer(NamedTuple):
    job: str
    files: dict[str, str]


class _Outdated(Exception):
    """The offer was that of an earlier run, as after a restart under torchrun."""


def _name_job(group: str) -> str:
    """`muster status` shows together the jobs whose names differ only in their last part."""
    outer = os.environ.get("MUSTER_JOB") or os.environ.get("TORCHELASTIC_RUN_ID") or os.environ.get("SLURM_JOB_ID")
    family = _joined[0].rpartition("/")[0] if _joined else f"{outer or 'job'}/torch-{secrets.token_hex(4)}"
    return f"{family}/{group.replace('/', '-')}-{secrets.token_hex(4)}"


def _lead(store: Store, job: str, size: int, seconds: float, losses: _Losses) -> tuple[Agent, client.Client]:
    offered: dict[str, str] = {}

    def publish() -> None:
        nonlocal offered
        # A draft's name starts with an underscore, and the entry goes once all have reported.
        with contextlib.suppress(FileNotFoundError):
            files = {str(path.relative_to(directory)): path.read_text() for path in Path(directory).glob("*/[!_]*")}
            if files and files != offered:
                store.set(_KEY, json.dumps({"job": job, "files": files}))
                offered = files
        losses.check()

    with tempfile.TemporaryDirectory(prefix="muster-torch-") as directory:
        try:
            return _join(job, 0, size, directory, seconds, publish)
        finally:
            if offered:
                with contextlib.suppress(RuntimeError):
                    store.set(_KEY, "{}")


def _read_offer(store: Store) -> _Offer | None:
    terms = json.loads(store.get(_KEY)) if store.check([_KEY]) else {}
    return None if "job" not in terms or terms["job"] in _joined else _Offer(terms["job"], terms["files"])


def _await_offer(store: Store, deadline: float, seconds: float, losses: _Losses) -> _Offer:
    pause, began, next_note = 0.002, time.monotonic(), client._FIRST_NOTE
    while True:
        offer = _read_offer(store)
        if offer:
            return offer
        if time.monotonic() >= deadline:
            raise client.TimeoutError(f"timed out after {seconds:g} s waiting for rank 0, which has not joined", [0])
        if time.monotonic() - began >= next_note:
            client._note(f"after {next_note} s, a new group is still waiting for its rank 0, which has not joined")
            next_note *= 3
        losses.check()
        time.sleep(pause)
        pause = min(1.2 * pause, 0.25)


def _follow(
    store: Store, offer: _Offer, rank: int, size: int, seconds: float, losses: _Losses
) -> tuple[Agent, client.Client]:
    def refresh() -> None:
        nonlocal offer
        latest = None
        # The process that serves the store may end as soon as the world has formed.
        with contextlib.suppress(RuntimeError):
            latest = _read_offer(store)
        if latest and latest.job != offer.job:
            raise _Outdated
        # While rank 0 waits it rewrites its entry now and then, which shows that it lives.
        if latest and latest != offer:
            offer = latest
            _write_files(offer.files, directory)
        losses.check()

    with tempfile.TemporaryDirectory(prefix="muster-torch-") as directory:
        _write_files(offer.files, directory)
        return _join(offer.job, rank, size, directory, seconds, refresh)


def _write_files(files: dict[str, str], directory: str) -> None:
    for name, text in files.items():
        path, draft = Path(directory, name).resolve(), Path(directory, "draft")
        if path.parent.parent != Path(directory).resolve():
            raise client.UsageError(f"the key {_KEY} of torch's store is not muster's")
        path.parent.mkdir(0o700, exist_ok=True)
        draft.write_text(text)
        draft.replace(path)


def _join(
    job: str, rank: int, size: int, directory: str, seconds: float, meanwhile: Callable[[], None]
) -> tuple[Agent, client.Client]:
    agent = Agent(job, rank, size, directory)
    joining: futures.Future[client.Client] = futures.Future()

    def join() -> None:
        try:
            joining.set_result(client.Client(agent.path, timeout=seconds))
        except Exception as cause:
            joining.set_exception(cause)

    try:
        threading.Thread(target=join, daemon=True).start()
        pause = 0.002
        while not futures.wait([joining], pause).done:
            meanwhile()
            pause = min(1.2 * pause, 0.25)
        if joining.exception():
            meanwhile()
        world = joining.result()
        if not world.in_process:
            raise client.UsageError(
                "the backend needs calls in its own process: a CPython with the GIL, and no MUSTER_CLIENT=socket"
            )
    except BaseException:
        agent.end()
        raise
    _joined.append(job)
    return agent, world
