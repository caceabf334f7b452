"""Times JSON-RPC calls on the agent's socket, with no client. Usage: json_rpc.py SOCKET"""

import json
import socket
import statistics
import sys
import time

BATCHES, CALLS = 9, 500

agent = socket.socket(socket.AF_UNIX)
agent.connect(sys.argv[1])
replies = agent.makefile("rb")


def call(method, **params):
    agent.sendall(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")
    return json.loads(replies.readline())["result"]


def measure(method, **params):
    means = []
    for _ in range(BATCHES):
        began = time.perf_counter()
        for _ in range(CALLS):
            call(method, **params)
        means.append((time.perf_counter() - began) / CALLS)
    return {"microseconds": 1e6 * statistics.median(means)}


role = call("role")
if call("allreduce", value=1) != role["size"]:
    sys.exit("a sum is wrong")
rows = [measure("barrier"), measure("allreduce", value=1), measure("broadcast", value="text")]
if role["rank"] == 0:
    print(json.dumps(rows))
