"""Adds the ranks up with torch.distributed, started from the environment alone: torch_sum.py DIRECTORY"""

import json
import pathlib
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
report = {"rank": dist.get_rank(), "size": dist.get_world_size(), "sum": total.item()}
pathlib.Path(sys.argv[1], f"sum.{dist.get_rank()}.json").write_text(json.dumps(report))
dist.destroy_process_group()
