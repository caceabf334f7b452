/** The Python client under the machine's own Python, which needs no numpy. test/system has the rest. */
import { beforeAll, describe, expect, test } from "bun:test";
import { clientDirectory, linesOfJob, PASSED } from "./support.ts";

let cwd = "";
beforeAll(async () => {
  cwd = await clientDirectory();
});

describe.skipIf(!Bun.which("python3"))("Python", () => {
  test.each([
    ["in the process", {}],
    ["through the socket, over TCP", { MUSTER_CLIENT: "socket", MUSTER_TRANSPORT: "tcp" }],
  ])("every call %s", async (_, env) => {
    const directory = await clientDirectory();
    expect(await linesOfJob(["-n", "3"], ["python3", "plain.py"], { cwd: directory, env })).toEqual(PASSED);
  });

  test.each(["", "socket"])("an interrupted recv consumes nothing, with MUSTER_CLIENT=%j", async (MUSTER_CLIENT) => {
    const argv = ["python3", "lost_message.py", "300"];
    expect(await linesOfJob(["-n", "2"], argv, { cwd, env: { MUSTER_CLIENT } })).toEqual(["none lost"]);
  });

  test.each(["", "socket"])(
    "so does an interrupted wait for a request, with MUSTER_CLIENT=%j",
    async (MUSTER_CLIENT) => {
      const argv = ["python3", "interrupted_wait.py"];
      expect(await linesOfJob(["-n", "1"], argv, { cwd, env: { MUSTER_CLIENT } })).toEqual(["over"]);
    },
  );

  test("a request that fills the socket does not wait for its peers", async () => {
    const options = { cwd, env: { MUSTER_CLIENT: "socket" } };
    expect(await linesOfJob(["-n", "2"], ["python3", "full_socket.py"], options)).toEqual(["returned", "returned"]);
  });

  test("one rank in the process, one on the socket and one in a shell make the same calls", async () => {
    expect(await linesOfJob(["-n", "3"], ["bash", "beside_shell.sh"], { cwd })).toEqual(
      [
        "2305843009213693953 3",
        "9",
        '["text",{"é":[1e999,{"base64":"AA=="}]},"shell"]',
        "c",
        "cc xcc",
        '{"base64":"Ynll"}',
        '{"base64":"Ynll"}',
        '["2","1","0"]',
      ].sort(),
    );
  });
});
