"""Runs a command on every rank that Lightning's own launcher starts: lightning_job.py NODES COMMAND..."""

import subprocess
import sys

from lightning_fabric import Fabric

fabric = Fabric(accelerator="cpu", strategy="ddp", devices=2, num_nodes=int(sys.argv[1]))
fabric.launch()
rank = subprocess.check_output(["muster", "role", "rank"])
assert int(rank) == fabric.global_rank, (rank, fabric.global_rank)
subprocess.run(["muster", "barrier"], check=True)
subprocess.run(sys.argv[2:], check=True)
fabric.barrier()
