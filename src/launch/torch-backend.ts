/** `--torch`: the backend lies in the launcher's directory as though it were installed, and `import torch` finds it. */
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { TORCH_ENTRY_POINTS, TORCH_PACKAGE } from "../clients/torch-package.ts";
import { systemError } from "../util/errors.ts";
import type { Environment } from "../util/parse.ts";
import type { Child } from "./child.ts";

export function writeTorchBackend(runDirectory: string): void {
  const files = {
    ...TORCH_PACKAGE,
    "muster_torch-0.dist-info/METADATA": "Metadata-Version: 2.1\nName: muster-torch\nVersion: 0\n",
    "muster_torch-0.dist-info/entry_points.txt": TORCH_ENTRY_POINTS,
  };
  for (const [name, text] of Object.entries(files)) {
    const path = join(runDirectory, "python", name);
    try {
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, text);
    } catch (cause) {
      throw systemError(`cannot write ${path}`, cause);
    }
  }
}

export function useTorchBackend(children: readonly Child[], runDirectory: string, env: Environment): void {
  const path = [join(runDirectory, "python"), env.PYTHONPATH].filter(Boolean).join(":");
  for (const child of children) Object.assign(child.env, { MUSTER_TORCH: "1", PYTHONPATH: path });
}
