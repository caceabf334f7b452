/** The worlds node and leaders, where there is more than one host. */
import { expect, test } from "bun:test";
import { expectExits, outputs } from "../failures/support.ts";
import { scratch } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";

/** Ranks 0 and 2 run on the first host, 1 and 3 on the second. */
function startRanks({ hosts }, script) {
  const env = { MUSTER_SIZE: "4", MUSTER_RENDEZVOUS: scratch(), DIR: scratch() };
  const argv = ["bash", "-c", `${script}\nexit`];
  return [0, 1, 2, 3].map((rank) => hosts[rank % 2].start(argv, { env: { ...env, MUSTER_RANK: `${rank}` } }));
}

test.concurrent("each has its members, and waits for no other rank's script", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const ranks = startRanks(
    network,
    `muster barrier
    [ $MUSTER_RANK -ge 2 ] || muster allgather --world leaders $MUSTER_RANK | xargs
    [ $((MUSTER_RANK % 2)) = 0 ] || until [ -e $DIR/alpha ]; do sleep 0.05; done
    muster allgather --world node $MUSTER_RANK | xargs
    : >$DIR/$(hostname)`,
  );
  expect(await outputs(ranks)).toEqual(["0 1\n0 2", "0 1\n1 3", "0 2", "1 3"]);
});

test.concurrent("a death on another host is given as the first cause, beside the neighbour that left", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const ranks = startRanks(
    network,
    `muster barrier --world node; muster barrier
    case $MUSTER_RANK in
    3) kill -KILL $$ ;;
    2) muster barrier --world node ;;
    *) muster barrier ;;
    esac`,
  );
  await expectExits(ranks.slice(0, 3), 4, "rank 3 on beta has died or left");
});
