"""A request that fills the socket, to the last byte or beyond, still returns before its call has ended."""

import os
import signal
import socket
import threading

from expect import agent_pid, connect

job = connect()
agent = agent_pid()
with socket.socket(socket.AF_UNIX) as probe:
    room = probe.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
for percent in range(85, 115, 5):
    if job.rank == 0:
        os.kill(agent, signal.SIGSTOP)
        threading.Timer(0.03, os.kill, (agent, signal.SIGCONT)).start()
        request = job.allgather("x" * (room * percent // 100 * 3 // 4), wait=False, timeout=20)
        job.send(1, "it has returned")
        request.wait()
    else:
        job.recv(0)
        job.allgather("")
print("returned")
