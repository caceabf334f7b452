/** A node's name in Slurm need not be one that resolves. The controller knows its address. */

const ANSWER_MILLISECONDS = 10_000;
/** Every rank of a job asks, so one that got no answer waits this long before it asks again. */
const PAUSE_MILLISECONDS = 10_000;

async function askController(node: string): Promise<string | undefined> {
  try {
    const child = Bun.spawn(["scontrol", "show", "node", "--", node], {
      stdio: ["ignore", "pipe", "ignore"],
      timeout: ANSWER_MILLISECONDS,
      killSignal: "SIGKILL",
    });
    return /(?:^|\s)NodeAddr=(\S+)/.exec(await child.stdout.text())?.[1];
  } catch {
    // Containers often lack Slurm's commands.
    return undefined;
  }
}

/** Returns a function that gives the node's NodeAddr, a name or an address, if Slurm tells it. */
export function slurmAddressOf(node: string): () => Promise<string | undefined> {
  let address: string | undefined;
  let askAt = 0;
  return async () => {
    if (address === undefined && performance.now() >= askAt) {
      address = await askController(node);
      askAt = performance.now() + PAUSE_MILLISECONDS;
    }
    return address;
  };
}
