/** The Python package of the torch.distributed backend, which `muster run --torch` and the wheels hold. */
import client from "./muster.py" with { type: "text" };
import init from "./muster_torch/__init__.py" with { type: "text" };
import eager from "./muster_torch/eager.py" with { type: "text" };
import entryPoints from "./muster_torch/entry_points.txt" with { type: "text" };
import group from "./muster_torch/group.py" with { type: "text" };
import meeting from "./muster_torch/meeting.py" with { type: "text" };
import monitored from "./muster_torch/monitored.py" with { type: "text" };
import steps from "./muster_torch/steps.py" with { type: "text" };
import tensors from "./muster_torch/tensors.py" with { type: "text" };
import threads from "./muster_torch/threads.py" with { type: "text" };
import work from "./muster_torch/work.py" with { type: "text" };

/** It has a client of its own, because the program's `muster.py` may be of another release. */
const MODULES = { __init__: init, client, eager, group, meeting, monitored, steps, tensors, threads, work };

export const TORCH_PACKAGE: Record<string, string> = Object.fromEntries(
  Object.entries(MODULES).map(([name, text]) => [`muster_torch/${name}.py`, text]),
);

export const TORCH_ENTRY_POINTS: string = entryPoints;
