"""The model of train.py, with its weights spread over parameter servers.

muster client python > examples/muster.py
muster run --server-num 2 --trainer-num 3 examples/parameter_server.py
"""

import muster
import numpy

SAMPLES, FEATURES, STEPS = 1000, 8, 50

peers = muster.connect()  # The ranks of this process's role.
everyone = muster.connect("all")
roles = everyone.allgather(peers.call("role")["role"])
servers = [rank for rank, role in enumerate(roles) if role == "server"]
workers = [rank for rank, role in enumerate(roles) if role == "worker"]


def slices(array):
    """One view for each server."""
    return numpy.array_split(array, len(servers))


def serve():
    weights = slices(numpy.zeros(FEATURES))[peers.rank]
    gradient = numpy.empty_like(weights)
    for _ in range(STEPS):
        for worker in workers:
            weights -= 0.1 * everyone.recv(worker, out=gradient) / SAMPLES
        for worker in workers:
            everyone.send(worker, weights)


def work():
    random = numpy.random.default_rng(0)
    inputs = random.normal(size=(SAMPLES, FEATURES))
    targets = inputs @ numpy.arange(FEATURES) + random.normal(size=SAMPLES)
    mine = peers.shard(range(SAMPLES))
    x, y = inputs[mine], targets[mine]

    weights = numpy.zeros(FEATURES)
    for _ in range(STEPS):
        for server, part in zip(servers, slices(x.T @ (x @ weights - y))):
            everyone.send(server, part)
        for server, part in zip(servers, slices(weights)):
            everyone.recv(server, out=part)
    if peers.rank == 0:
        print("weights", *weights)


if everyone.rank in servers:
    serve()
else:
    work()
