import { expect, test } from "bun:test";
import { expectExits, outputs, Scripts } from "../failures/support.ts";

const rankZero = (job) => `MUSTER_RANK=0 MUSTER_SIZE=${job.size} MUSTER_RENDEZVOUS=${job.rendezvous}`;

test.concurrent.each(["timeout 50", "timeout 50 setsid --wait flock $DIR/lock"])(
  "peers see a script end under %s, though the shell around it lives",
  async (wrappers) => {
    using job = new Scripts(2);
    job.startWith({}, `${rankZero(job)} ${wrappers} sh -c 'muster barrier; true'; await never`);
    await expectExits([job.start(1, "muster barrier; muster barrier --timeout 40")], 4, "rank 0");
  },
);

test.concurrent("the scripts that xargs runs share the agent of the shell around them", async () => {
  using job = new Scripts(1);
  const text = `printf 'send 0 kept\\nrecv 0\\n' | ${rankZero(job)} xargs -L1 sh -c 'muster "$@"; true' sh`;
  expect(await outputs([job.startWith({}, text)])).toEqual(["kept"]);
});
