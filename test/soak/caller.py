"""A rank's Python program, which makes the calls that it reads. callers.ts describes the lines that come and go."""

import collections
import functools
import mmap
import signal
import sys
import time
import zlib

import muster

POISON, MARGIN, RETIRED = b"\xa5", 64, 32
INTERRUPTED, CANCELLED = 130, 131
STATUSES = {"system": 1, "usage": 2, "timeout": 3, "peer_lost": 4, "mismatch": 5}
LETTERS = "bBiIqQ--fd-hH"
OPERATORS = ["sum", "min", "max", "product", "all", "any", "mean", "band", "bor", "bxor"]

worlds, started, retired = {}, {}, collections.deque()
is_interruptible = False


def map_file(path):
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0))


def on_interrupt(_, frame):
    """Only muster's own code is interrupted, since this program would lose a result that it had been handed."""
    global is_interruptible
    while frame and frame.f_globals is not vars(muster):
        frame = frame.f_back
    if frame and is_interruptible:
        is_interruptible = False
        raise KeyboardInterrupt


def say(line):
    sys.stdout.write(f"{line}\n")


def audit(keep):
    while len(retired) > keep:
        number, block = retired.popleft()
        if block != POISON * len(block):
            sys.exit(f"a buffer was written after its call had returned (call {number})")


class Call:
    def __init__(self, words):
        self.id, self.verb, self.world, self.how, name, self.file, timeout = words[:7]
        self.dtype, self.op, self.peer, self.tag, _, self.pause, offset, in_bytes, out_bytes = map(int, words[7:16])
        self.name = None if name == "-" else name
        self.timeout = None if timeout == "-1" else float(timeout)
        # The margins stay poisoned throughout, so a write beside a buffer shows too.
        self.block = bytearray(POISON) * (in_bytes + out_bytes + 3 * MARGIN)
        view = memoryview(self.block)
        self.input = view[MARGIN : MARGIN + in_bytes]
        self.input[:] = pool[offset : offset + in_bytes]
        self.output = view[-MARGIN - out_bytes : -MARGIN] if self.file == "-" else map_file(self.file)

    def client(self):
        if self.world not in worlds:
            worlds[self.world] = muster.connect(None if self.world == "-" else self.world)
            assert worlds[self.world].in_process
        return worlds[self.world]

    def begin(self, job, wait):
        verb, options = self.verb, {"timeout": self.timeout, "wait": wait}
        if verb == "send":
            return job.send(self.peer, self.input, tag=self.tag, **options)
        if verb == "recv" and self.peer < 0:
            return job.recv_any(self.tag, self.output, **options)
        if verb == "recv":
            return job.recv(self.peer, tag=self.tag, out=self.output, **options)
        options["name"] = self.name
        if verb in ("reduce", "broadcast", "gather", "scatter"):
            options["root"] = self.peer
        if verb == "barrier":
            return job.barrier(**options)
        if verb == "broadcast":
            return job.broadcast(self.input, **options)
        if "reduce" in verb:
            return getattr(job, verb)(self.input.cast(LETTERS[self.dtype]), OPERATORS[self.op], **options)
        return getattr(job, verb)(self.input or None, out=self.output or None, **options)

    def split(self):
        part = self.client().split(None if self.peer < 0 else self.peer, self.tag, name=self.name)
        if not part:
            return ""
        worlds[part._world] = part
        return part._world

    def cancel(self, request):
        time.sleep(self.pause / 1e6)
        if request.cancel():
            self.finish(CANCELLED)
        else:
            self.conclude(request.wait)

    def wait(self, request):
        try:
            return request.wait()
        except KeyboardInterrupt:
            # A request that has its message keeps it.
            if self.verb == "recv" and not request.cancel():
                return request.wait()
            raise

    def conclude(self, action, then=None):
        global is_interruptible
        try:
            is_interruptible = True
            result = action()
        except muster.Error as error:
            self.finish(STATUSES[error.kind], ranks=error.ranks, text=str(error))
        except KeyboardInterrupt:
            self.finish(INTERRUPTED)
        else:
            is_interruptible = False
            (then or self.succeed)(result)

    def succeed(self, result):
        source, value = result if isinstance(result, tuple) else (self.peer, result)
        self.finish(0, source, b"" if value is None else bytes(value))

    def finish(self, status, source=-1, data=b"", ranks=(), text=""):
        global is_interruptible
        self.input[:] = POISON * len(self.input)
        if self.file == "-":
            self.output[:] = POISON * len(self.output)
        is_interruptible = False
        say(f"{self.id} ended {status} {source} {len(data)} {zlib.crc32(data)} [{','.join(map(str, ranks))}] {text}")
        retired.append((self.id, self.block))
        audit(RETIRED)

    def keep(self, request):
        started[self.id] = self, request
        say(f"{self.id} begun")

    def run(self):
        if self.verb == "audit":
            audit(0)
            return self.finish(0)
        if self.verb == "close":
            if self.world in worlds:
                worlds.pop(self.world).close()
            return self.finish(0)
        if self.verb == "split":
            return self.conclude(self.split, lambda name: self.finish(0, text=name))
        try:
            job = self.client()
        except muster.Error as error:
            return self.finish(STATUSES[error.kind], ranks=error.ranks, text=str(error))
        if self.how == "announce":
            say(f"{self.id} begun")
            sys.stdout.flush()
        then = {"start": self.keep, "cancel": self.cancel}.get(self.how)
        return self.conclude(lambda: self.begin(job, then is None), then)


pool = map_file(sys.argv[1])
signal.signal(signal.SIGINT, on_interrupt)
for line in sys.stdin:
    words = line.split()
    if words[0] == "flush":
        sys.stdout.flush()
    elif words[0] != "wait":
        Call(words).run()
    elif words[1] in started:
        call, request = started.pop(words[1])
        call.conclude(functools.partial(call.wait, request))
