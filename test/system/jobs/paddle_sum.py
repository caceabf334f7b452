"""Adds the ranks up with Paddle's collectives, started from the environment alone: paddle_sum.py DIRECTORY"""

import json
import pathlib
import sys

import paddle
import paddle.distributed as dist

dist.init_parallel_env()
total = paddle.to_tensor([dist.get_rank() + 1])
dist.all_reduce(total)
report = {"rank": dist.get_rank(), "size": dist.get_world_size(), "sum": total.item()}
pathlib.Path(sys.argv[1], f"sum.{dist.get_rank()}.json").write_text(json.dumps(report))
