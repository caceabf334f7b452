/** The rules of the membership state machine, for any order of events. */
import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { Membership } from "../../src/membership/state.ts";

const MEMBERS = { 0: [0, 1, 2, 3], 7: [0, 2] };
const member = fc.integer({ min: 0, max: 3 });
const world = fc.constantFrom(0, 7, 9);
const scope = fc.constantFrom("collectives", "member", "all");
const event = fc.oneof(
  fc.record({ type: fc.constant("heard"), world, member, scope }),
  fc.record({ type: fc.constant("found"), world, scope, origin: fc.constantFrom("collective", "other", "abort") }),
  fc.record({ type: fc.constant("lost"), world, member, kind: fc.constantFrom("closed", "freed", "silent") }),
);

function run(events) {
  const membership = new Membership();
  membership.member = 0;
  for (const [id, members] of Object.entries(MEMBERS)) membership.apply({ type: "joined", world: Number(id), members });
  const actions = events.map(({ scope, kind, ...rest }, index) => {
    const cause = { scope, failure: { kind: "system", message: `${index}`, ranks: [] } };
    return membership.apply({ ...rest, cause, loss: { member: rest.member, kind, at: index } });
  });
  return { membership, actions };
}

test("a world's first failure stays its cause, and a loss alone fails nothing", () => {
  fc.assert(
    fc.property(fc.array(event), (events) => {
      const { membership } = run(events);
      for (const id of [0, 7]) {
        const first = events.findIndex(({ type, world }) => world === id && type !== "lost");
        expect(membership.failureOf(id)?.message).toBe(first < 0 ? undefined : `${first}`);
      }
    }),
  );
});

test("only this member's own findings are announced, and a collective's never widens a known failure", () => {
  fc.assert(
    fc.property(fc.array(event), (events) => {
      for (const [index, actions] of run(events).actions.entries()) {
        const { type, world, origin, scope } = events[index];
        const isLater = events.slice(0, index).some((each) => each.world === world && each.type !== "lost");
        const expected = type !== "found" ? [] : [origin === "collective" && isLater ? "collectives" : scope];
        expect(actions.filter((action) => action.type === "announce").map(({ cause }) => cause.scope)).toEqual(
          expected,
        );
      }
    }),
  );
});

test("a member that frees one world is lost to that one alone, and its first loss stays", () => {
  fc.assert(
    fc.property(fc.array(event), (events) => {
      const { membership } = run(events);
      for (const id of [0, 7]) {
        const losses = events.flatMap((each, at) => (each.type === "lost" && each.member === 2 ? { ...each, at } : []));
        const known = losses.find(({ kind }) => kind !== "freed") ?? losses.find(({ world }) => world === id);
        expect(membership.lossOf(id, 2)?.at).toBe(known?.at);
      }
    }),
  );
});

test("the failures of other ranks' worlds do not pile up", () => {
  const heard = Array.from({ length: 3000 }, (_, index) => ({ type: "heard", world: index, member: 1, scope: "all" }));
  const { membership } = run(heard);
  expect([0, 7, 8, 2999].map((id) => membership.failureOf(id)?.message)).toEqual(["0", "7", undefined, "2999"]);
});
