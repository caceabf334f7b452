"""Adds the workers up with the Gloo of Paddle's role maker, which forms over HTTP: paddle_gloo.py DIRECTORY"""

import json
import pathlib
import sys

import paddle
from paddle.distributed.fleet import PaddleCloudRoleMaker

paddle.enable_static()  # Only then does the role maker start Gloo.
maker = PaddleCloudRoleMaker()
if maker._is_worker():
    rank = maker._worker_index()
    total = maker._all_reduce([rank + 1], "sum", "worker")
    report = {"rank": rank, "size": maker._worker_num(), "sum": int(total[0])}
    maker._barrier("worker")
    pathlib.Path(sys.argv[1], f"sum.{rank}.json").write_text(json.dumps(report))
