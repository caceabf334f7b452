/** A rank with its callers, and the worlds in which it calls. */
import assert from "node:assert/strict";
import { Program, ShellCaller, SocketCaller } from "./callers.ts";

export const PROGRAMS = ["c", "python"];

/**
 * How often each kind of caller is chosen, and how likely a rank is to stay with it for the next call. Most calls are in
 * programs, where they cost least.
 */
export const MIXES = {
  programs: { weights: { c: 2, python: 1 }, stays: 0.99 },
  withSocket: { weights: { c: 1, python: 1, socket: 2 }, stays: 0.7 },
  withShell: { weights: { c: 1, python: 1, socket: 1, shell: 1 }, stays: 0.7 },
};

/** How many parts in calls each kind of caller has ended well. */
export const tally = { collectives: {}, messages: {}, requests: 0, splits: 0 };

export class Callers {
  mix = MIXES.withSocket;
  #all;
  #random;
  #socket;
  #chosen;
  #last = { sent: Promise.resolve(), placed: Promise.resolve() };

  constructor(random, directory, { socket, call, env }) {
    this.#random = random;
    this.#socket = socket;
    this.#all = { socket: new SocketCaller(directory, call), shell: new ShellCaller(directory, env) };
  }

  of(kind) {
    this.#all[kind] ??= new Program(kind, this.#socket);
    return this.#all[kind];
  }

  get programs() {
    return PROGRAMS.flatMap((kind) => this.#all[kind] ?? []);
  }

  nextKind() {
    const { weights, stays } = this.mix;
    if (this.#chosen === "shell" || !(this.#chosen in weights) || !this.#random.chance(stays)) {
      this.#chosen = this.#random.weighted(Object.entries(weights).map(([kind, weight]) => [weight, kind]));
    }
    return this.#chosen;
  }

  /** Starts a collective once those before it have their places. A caller keeps the order of its own. */
  inOrder(kind, begin) {
    const last = this.#last;
    const sent = (kind === last.kind && kind !== "shell" ? last.sent : last.placed).then(begin);
    const placed = sent
      .then(({ placed, ended }) => placed ?? ended)
      .then(
        () => last.placed,
        () => last.placed,
      );
    this.#last = { kind, sent, placed };
    return sent.then(({ ended }) => ended);
  }

  /** `part.onMade` hears of the call as it is made. */
  async inTurn(part) {
    const { kind } = part;
    if (PROGRAMS.includes(kind) && part.verb !== "split") part.how ??= this.#random.chance(0.05) ? "start" : "block";
    const result = await this.inOrder(kind, () => {
      const made = this.of(kind).make(part);
      part.onMade?.(made);
      return { placed: part.how === "start" ? made.begun : undefined, ended: made.ended };
    });
    tally.collectives[kind] = (tally.collectives[kind] ?? 0) + 1;
    if (part.how === "start") tally.requests++;
    return result;
  }

  /** The next call of that kind starts another. */
  async kill(kind) {
    const program = this.#all[kind];
    delete this.#all[kind];
    await program?.kill();
  }

  audit() {
    return Promise.all(Object.values(this.#all).map((caller) => caller.audit()));
  }

  close(world) {
    return Promise.all(this.programs.map((program) => program.close(world)));
  }
}

/** One of a job's members, as a rank of one world. */
class Member {
  constructor(world, rank, own) {
    Object.assign(this, { world, rank, own, callers: own.callers });
    const { agent, script, launcher, socket } = own;
    Object.assign(this, { agent, script, launcher, socket });
  }

  call = (method, params) => this.own.call(method, { world: this.world, ...params });

  nextKind() {
    return this.callers.nextKind();
  }

  inTurn(part) {
    part.world = this.world;
    return this.callers.inTurn(part);
  }

  /** Closing it frees a world in the program that made it. */
  async free() {
    const isFreedByClosing = this.callers.programs.includes(this.maker);
    await this.callers.close(this.world);
    if (!isFreedByClosing) await this.call("leave");
  }
}

export class World {
  /** The job's own world has no name. */
  constructor(job, name, members) {
    Object.assign(this, { job, name, size: members.length });
    this.members = members.map((own, rank) => new Member(name, rank, own));
  }

  useMix(mix) {
    for (const { callers } of this.members) callers.mix = mix;
  }

  free() {
    return Promise.all(this.members.map((member) => member.free()));
  }

  /** Resolves to the new worlds. The results of their calls show whether the ranks are in the right order. */
  async split(random, colors) {
    const entrants = await Promise.all(
      this.members.map(async (member) => {
        const [kind, key] = [member.nextKind(), random.below(3)];
        const color = colors > 1 && kind !== "shell" && random.chance(0.1) ? -1 : random.below(colors);
        const { text } = await member.inTurn({ kind, verb: "split", peer: color, tag: key });
        const maker = PROGRAMS.includes(kind) ? member.callers.of(kind) : undefined;
        assert.equal(text === "", color < 0, `the colour ${color} gave the world "${text}"`);
        if (text) maker?.worlds.add(text);
        return { own: member.own, color, key, name: text, maker };
      }),
    );
    const groups = Map.groupBy(
      entrants.filter(({ color }) => color >= 0),
      ({ color }) => color,
    );
    tally.splits += groups.size;
    return [...groups.values()].map((group) => {
      group.sort((a, b) => a.key - b.key);
      assert.equal(new Set(group.map(({ name }) => name)).size, 1, "one colour gave several names");
      const world = new World(
        this.job,
        group[0].name,
        group.map(({ own }) => own),
      );
      for (const [rank, { maker }] of group.entries()) world.members[rank].maker = maker;
      return world;
    });
  }
}
