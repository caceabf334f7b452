import { expect } from "bun:test";
import { muster } from "../support/muster.ts";

/** Runs a command as the rank of an agent. */
export function command(agent, args, options = {}) {
  return muster(args, { ...options, env: { ...agent.env, ...options.env } });
}

/** What each rank prints, after checking that it succeeded in silence. `args` and `stdin` may depend on the rank. */
export async function printed(agents, args, stdin) {
  const of = (given, rank) => (typeof given === "function" ? given(rank) : given);
  const results = await Promise.all(
    agents.map((agent) => command(agent, of(args, agent.rank), { stdin: of(stdin, agent.rank) })),
  );
  for (const { status, stderr } of results) expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  return results.map(({ bytes }) => bytes.toString("latin1"));
}

/** One line on standard error, so no stack trace, and nothing on standard output. */
export function expectRefusal({ status, stdout, stderr }, words, expectedStatus = 2) {
  expect(stderr).toMatch(/^muster: .*\n$/);
  expect(stderr).toContain(words);
  expect({ status, stdout }).toEqual({ status: expectedStatus, stdout: "" });
}

/** The error object of a call that must fail. */
export function failure(call) {
  return call.then(
    (result) => Promise.reject(new Error(`the call gave ${JSON.stringify(result)}`)),
    (error) => error,
  );
}

export async function expectUsage(call, words) {
  const { code, message, data } = await failure(call);
  expect(message).toContain(words);
  expect({ code, data }).toEqual({ code: -32602, data: { kind: "usage", ranks: [] } });
}
