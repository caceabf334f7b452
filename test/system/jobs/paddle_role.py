"""Records this process's role, by Paddle's role maker and by muster: paddle_role.py MODE PROCESSES DIRECTORY"""

import json
import os
import pathlib
import subprocess
import sys
import time

from paddle.distributed.fleet import PaddleCloudRoleMaker

ROLES = {1: "worker", 2: "server", 3: "heter_worker", 5: "coordinator"}

mode, processes, directory = sys.argv[1:]
maker = PaddleCloudRoleMaker(is_collective=mode == "collective")
maker._generate_role()
role = ROLES[maker._role]
paddle = {
    "role": role,
    "index": maker._role_id(),
    "isFirstWorker": maker._is_first_worker(),
    "distributed": not maker._is_non_distributed(),
    "workerNum": maker._worker_num(),
    "serverNum": maker._server_num(),
    "nodeNum": maker._node_num(),
    "workerEndpoints": maker._get_trainer_endpoints(),
    "serverEndpoints": maker._get_pserver_endpoints(),
}
if role != "coordinator":
    paddle["endpoint"] = maker._cur_endpoint
if mode == "collective":
    paddle["localRank"] = int(maker._get_local_rank())
if mode == "ps":
    paddle["heterWorkerNum"] = maker._heter_worker_num()
    paddle["heterWorkerEndpoints"] = maker._heter_trainer_endpoints
    paddle["coordinatorEndpoints"] = [endpoint for endpoint in maker._get_coordinator_endpoints() if endpoint]
if "STAGE_ID" in os.environ:
    paddle["stageId"] = maker._get_stage_id()
    paddle["stageNum"] = maker._get_num_stage()
    paddle["stageTrainers"] = maker._get_stage_trainers()
    paddle["heterDevice"] = maker._heter_device()
    paddle["previousEndpoints"] = maker._get_previous_trainers()
    paddle["nextEndpoints"] = maker._get_next_trainers()

muster = json.loads(subprocess.check_output(["muster", "role", "--json"]))
if muster["source"] == "muster":  # A collective child of muster run shows Paddle's own keys only on request.
    muster = json.loads(subprocess.check_output(["muster", "role", "--json", "--source", "paddle"])) | muster
draft = pathlib.Path(directory, f"{role}.{paddle['index']}.draft")
draft.write_text(json.dumps({"paddle": paddle, "muster": muster}))
draft.rename(draft.with_suffix(".json"))

# A launcher may stop the other roles as soon as the workers have ended.
while len(list(pathlib.Path(directory).glob("*.json"))) < int(processes):
    time.sleep(0.05)
