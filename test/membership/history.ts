/**
 * Runs the real state machines of a whole world through one seeded history of kills, freezes, one-way cuts, false
 * suspicions, and messages that are late, repeated or lost.
 *
 * Around each machine is a model of its agent: control links that keep their order and carry notices and ends, and the
 * rule for when an end may be vouched for.
 */

function generator(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return (limit) => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) % limit;
  };
}

export class History {
  messages = [];
  /** Control links that have something on them, as `from * size + to`. */
  links = new Map();
  cuts = new Set();

  /** `behaviour` makes a machine, has a member use it, takes the actions that are its own, and says who has got on. */
  constructor(seed, behaviour, tellsExcluded) {
    this.seed = seed;
    this.behaviour = behaviour;
    this.draw = generator(seed);
    this.tellsExcluded = tellsExcluded;
    this.size = 1 + this.draw([3, 5, 5, 8, 8, 8, 16, this.draw(8) ? 16 : 64][this.draw(8)]);
    this.members = Array.from({ length: this.size }, (_, rank) => ({
      rank,
      machine: behaviour.makeMachine(rank, this.size),
      state: "running",
      isTrusted: true,
      lost: new Map(),
    }));
  }

  fail(why) {
    throw new Error(`seed ${this.seed}, ${this.size} members: ${why}`);
  }

  any() {
    return this.members[this.draw(this.size)];
  }

  canHear(from, to) {
    return this.members[to].state === "running" && !this.cuts.has(from * this.size + to);
  }

  onLink(from, to, item) {
    const key = from * this.size + to;
    if (!this.links.has(key)) this.links.set(key, []);
    this.links.get(key).push(item);
  }

  /** As in the C library, a loss may turn out to be an end, and one that is not an end is passed on. */
  noteLoss(member, rank, hasEnded) {
    if (member.lost.has(rank) && (member.lost.get(rank) || !hasEnded)) return;
    member.lost.set(rank, hasEnded);
    if (!hasEnded && this.tellsExcluded) this.onLink(member.rank, rank, { lost: rank });
    if (!hasEnded) this.onLink(member.rank, this.any().rank, { lost: rank });
    this.apply(member, { type: "lost", rank, hasEnded });
  }

  apply(member, event) {
    if (member.state !== "running") return;
    for (const action of member.machine.apply(event)) {
      if (action.type === "send") this.messages.push({ from: member.rank, ...action });
      if (action.type === "exclude") this.noteLoss(member, action.rank, false);
      this.behaviour.perform(member, action, this);
    }
  }

  deliverMessage(index, keeps) {
    const { from, to, message } = this.messages[index];
    if (!keeps) this.messages[index] = this.messages.at(-1);
    if (!keeps) this.messages.pop();
    if (this.canHear(from, to)) this.apply(this.members[to], { type: "message", from, message });
  }

  deliverOnLink(key) {
    const [from, member] = [Math.floor(key / this.size), this.members[key % this.size]];
    if (!this.canHear(from, member.rank)) return false;
    const item = this.links.get(key).shift();
    if (this.links.get(key).length === 0) this.links.delete(key);
    if (from === member.rank) return true;
    if (item.lost === member.rank) member.isTrusted = false;
    if (member.lost.get(from) === false && item.lost !== undefined) return true;
    this.noteLoss(member, item.lost ?? from, item.lost === undefined && member.isTrusted);
    return true;
  }

  kill(member) {
    if (member.state === "dead") return;
    member.state = "dead";
    for (const other of this.members) this.onLink(member.rank, other.rank, {});
  }

  call(member) {
    this.apply(member, this.behaviour.call(member, this));
  }

  partition(isOneWay) {
    const side = this.members.map(() => this.draw(2));
    for (const { rank: from } of this.members) {
      for (const { rank: to } of this.members) {
        if (side[from] !== side[to] && (side[from] || !isOneWay)) this.cuts.add(from * this.size + to);
      }
    }
  }

  fault(kinds) {
    const [member, other] = [this.any(), this.any()];
    const kind = kinds[this.draw(kinds.length)];
    if (kind === "kill") this.kill(member);
    if (kind === "end of those who have decided")
      for (const each of this.members) if (this.behaviour.hasGoneOn(each)) this.kill(each);
    if (kind === "freeze" && member.state === "running") member.state = "frozen";
    if (kind === "wake" && member.state === "frozen") member.state = "running";
    if (kind === "partition") this.partition(this.draw(3) === 0);
    if (kind === "heal") this.cuts.clear();
    if (kind === "slander" && member !== other && member.state === "running") this.noteLoss(member, other.rank, false);
  }

  /** A member that has heard nothing from another for long enough takes it for silent. */
  detect(member, other) {
    const isSilent = other.state === "frozen" || !this.canHear(other.rank, member.rank);
    if (member.state === "running" && member !== other && isSilent) this.noteLoss(member, other.rank, false);
  }

  step(kinds, faultRate) {
    const choice = this.draw(100);
    if (this.draw(faultRate) === 0) this.fault(kinds);
    else if (choice < 10) this.call(this.any());
    else if (choice < 16) this.apply(this.any(), { type: "tick" });
    else if (choice < 30) this.detect(this.any(), this.any());
    else if (choice < 45 && this.links.size > 0)
      this.deliverOnLink(
        this.links
          .keys()
          .drop(this.draw(Math.min(this.links.size, 32)))
          .next().value,
      );
    else if (this.messages.length > 0) this.deliverMessage(this.draw(this.messages.length), choice >= 97);
  }

  /** No more faults. Everyone calls, and whatever can still be noticed or delivered is. */
  settle() {
    for (let round = 0; round < 6; round++) {
      for (const key of [...this.links.keys()]) while (this.links.has(key) && this.deliverOnLink(key));
      for (const member of this.members) for (const other of this.members) this.detect(member, other);
      for (const member of this.members) this.call(member);
      for (const member of this.members) this.apply(member, { type: "tick" });
      while (this.messages.length > 0) this.deliverMessage(this.draw(this.messages.length), false);
    }
  }
}

const SCENARIOS = [
  ["kill"],
  ["kill", "freeze"],
  ["partition"],
  ["kill", "freeze", "wake", "partition", "heal", "slander", "end of those who have decided"],
  ["partition", "heal", "end of those who have decided"],
  ["freeze", "wake", "end of those who have decided"],
];

/** Returns the number of the scenario, and the members that the rule says must have gone on. */
export function play(history) {
  const { size, members, draw } = history;
  const scenario = draw(SCENARIOS.length);
  const steps = draw(120 * size);
  const faultRate = 2 + draw(steps + 1) / (scenario < 3 ? 1 : 6);
  for (let step = 0; step < steps; step++) history.step(SCENARIOS[scenario], Math.ceil(faultRate));
  history.settle();
  if (scenario >= 3) {
    for (const member of members) if (history.behaviour.hasGoneOn(member) && draw(4)) history.kill(member);
    for (const member of members) if (member.state === "frozen") member.state = "running";
    history.cuts.clear();
    history.settle();
  }

  // Where those that run all hear each other and have lost none of each other, the rule alone decides.
  const running = members.filter(({ state }) => state === "running");
  const sides = running.map((member) =>
    running.filter(({ rank }) => history.canHear(rank, member.rank) && history.canHear(member.rank, rank)),
  );
  const isOneWay = [...history.cuts].some((key) => !history.cuts.has((key % size) * size + Math.floor(key / size)));
  const allowed = (scenario < 3 && !isOneWay ? sides : []).filter((side) => {
    const vouched = (rank) => side.some(({ lost }) => lost.get(rank) === true);
    const rest = members.filter(({ rank }) => !vouched(rank));
    const isAllowed = 2 * side.length > rest.length || (2 * side.length === rest.length && side.includes(rest[0]));
    return isAllowed && side.every(({ lost }) => side.every(({ rank }) => !lost.has(rank)));
  });
  return { scenario, due: [...new Set(scenario === 0 ? running : allowed.flat())] };
}
