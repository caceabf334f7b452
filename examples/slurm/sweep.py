#!/usr/bin/env python3
"""A sweep over learning rates. Each pair of ranks trains one model at a time, until some pair's is good enough."""

from __future__ import annotations

import muster

GROUP_SIZE = 2
RATES = [0.001 * 1.25**step for step in range(100)]
STEPS = 20
GOOD_ENOUGH = 1e-6
POINTS = [(x / 10, 3 * x / 10) for x in range(20)]


def train(group: muster.Client, rate: float) -> float:
    """Fits a slope, with a share of the points on each rank of the group. Returns the loss."""
    points, slope = group.shard(POINTS), 0.0
    for _ in range(STEPS):
        slope -= rate * group.allreduce(sum(2 * x * (slope * x - y) for x, y in points)) / len(POINTS)
    return group.allreduce(sum((slope * x - y) ** 2 for x, y in points)) / len(POINTS)


def lead(job: muster.Client, leaders: muster.Client, group: muster.Client) -> None:
    for rate in leaders.queue(RATES):
        # To skip an item stops early without giving it to another group, as a break would.
        if job.get("stop", default=False):
            continue
        loss = train(group, group.broadcast(rate))
        job.add("trials")
        with job.lock("best"):
            if loss < job.get("best", default={"loss": float("inf")})["loss"]:
                job.set("best", {"loss": loss, "rate": rate})
        if loss < GOOD_ENOUGH:
            job.set("stop", True)
    group.broadcast(None)


def main() -> None:
    job = muster.connect()
    group = job.split(job.rank // GROUP_SIZE)
    leaders = job.split("leaders" if group.rank == 0 else None)
    if leaders:
        lead(job, leaders, group)
    else:
        while (rate := group.broadcast()) is not None:
            train(group, rate)
    if job.rank == 0:
        best = job.get("best")
        print(
            f"best rate {best['rate']:.3f}, loss {best['loss']:.1e}, after {job.get('trials')} of {len(RATES)} trials"
        )


if __name__ == "__main__":
    main()
