/** Rounds of messages to one rank, which must get each once and in order, however its receives are disturbed. */
import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { range } from "./arrays.ts";
import { errorOf, moment } from "./outcomes.ts";
import { digest, LARGEST_BYTES, pool, randomOffset } from "./pool.ts";
import { PROGRAMS, tally } from "./worlds.ts";

const TAGS = [7, 8, 2 ** 31 - 1];
const MAILBOX_BYTES = 64 * 2 ** 20;

function messageOf(random, tag, bytes) {
  const offset = randomOffset(random, "uint8", bytes);
  return { tag, offset, bytes, digest: digest(pool.subarray(offset, offset + bytes)) };
}

/** Sizes on both sides of each power of two cross whatever limits the transports have. */
function randomMessage(random, shareOfLarge) {
  const limit = random.chance(shareOfLarge) ? 22 : 17;
  const edge = Math.max(2 ** random.below(limit + 1) + random.below(3) - 1, 0);
  const large = random.chance(shareOfLarge / 2) ? random.below(LARGEST_BYTES) : random.magnitude(2 ** limit);
  return messageOf(random, random.pick(TAGS), random.chance(0.4) ? edge : large);
}

async function sendAll(random, sender, receiver, messages) {
  const sends = [];
  let previous = "";
  for (const { tag, offset, bytes } of messages) {
    const kind = sender.nextKind();
    if (kind !== previous || kind === "shell") await Promise.all(sends);
    if (random.chance(0.2)) await Promise.all([...sends, moment(random)]);
    previous = kind;
    const how = random.chance(0.3) ? "start" : "block";
    const part = { verb: "send", world: sender.world, peer: receiver.rank, tag, offset, bytes, how };
    const { ended } = sender.callers.of(kind).make(part);
    // It is awaited later.
    ended.catch(() => {});
    sends.push(ended);
  }
  await Promise.all(sends);
}

class Round {
  /** Python keeps a message that an interrupt came too late for, so from then on only that process receives. */
  kind;
  disturbed = 0;

  constructor(random, world, shareOfLarge) {
    this.random = random;
    this.directory = world.job.directory;
    this.receiver = random.pick(world.members);
    this.isFlood = random.chance(shareOfLarge / 8);
    const others = world.members.filter((member) => member !== this.receiver);
    this.senders = others.map((member) => ({
      member,
      unread: range(1 + random.below(6)).map(() => randomMessage(random, shareOfLarge)),
    }));
    for (let bytes = 0; this.isFlood && bytes < 1.2 * MAILBOX_BYTES; bytes += LARGEST_BYTES) {
      random.pick(this.senders).unread.push(messageOf(random, TAGS[0], LARGEST_BYTES - random.below(1000)));
    }
    // A sender that waits for room in the mailbox holds up its later messages, whatever their tags.
    const all = this.senders.flatMap(({ unread }) => unread);
    if (all.reduce((sum, { bytes }) => sum + bytes, 0) > MAILBOX_BYTES / 2) for (const each of all) each.tag = TAGS[0];
  }

  make(kind, choices) {
    const { world, callers } = this.receiver;
    const first = ({ unread }) => unread.filter(({ tag }) => tag === choices.tag).slice(0, 3);
    const senders = this.senders.filter(({ member }) => choices.peer < 0 || member.rank === choices.peer);
    const room = Math.max(1, ...senders.flatMap(first).map(({ bytes }) => bytes));
    if (choices.file) writeFileSync(choices.file, Buffer.alloc(room));
    return callers.of(kind).make({ verb: "recv", world, room, ...choices });
  }

  /** A message is `perhapsTaken` if all of it was in the buffer of a receiver that was then killed. */
  accept(kind, { peer, tag }, result) {
    assert(peer < 0 || result.source === peer, `a recv from ${peer} got a message of ${result.source}`);
    const unread = this.senders.find(({ member }) => member.rank === result.source)?.unread ?? [];
    for (;;) {
      const index = unread.findIndex((message) => message.tag === tag);
      const got = `rank ${this.receiver.rank}, from ${kind}, got ${result.digest} of rank ${result.source}`;
      assert(index >= 0, `${got}, which has sent no more`);
      const [message] = unread.splice(index, 1);
      if (message.digest === result.digest) break;
      assert(message.perhapsTaken, `${got}, not ${message.digest}`);
    }
    tally.messages[kind] = (tally.messages[kind] ?? 0) + 1;
  }

  /** Resolves to whether a message came. */
  async settle(kind, wanted, { ended }, excuse) {
    const error = await errorOf(ended.then((result) => this.accept(kind, wanted, result)));
    assert(!error || (excuse && error.data?.kind === excuse), `a recv from ${kind} failed: ${error?.message}`);
    return !error;
  }

  /** Each of these resolves to whether the recv was really disturbed. */
  async timeOut(wanted) {
    const kind = this.receiver.nextKind();
    const made = this.make(kind, { ...wanted, timeout: this.random.magnitude(3000) / 1e6 });
    return !(await this.settle(kind, wanted, made, "timeout"));
  }

  async cancel(wanted) {
    const kind = this.random.pick(PROGRAMS);
    const made = this.make(kind, { ...wanted, how: "cancel", pause: this.random.magnitude(3000) });
    return !(await this.settle(kind, wanted, made, "cancelled"));
  }

  async interrupt(wanted) {
    this.kind = "python";
    const made = this.make(this.kind, { ...wanted, how: this.random.pick(["announce", "start"]) });
    const blow = made.begun.then(() => moment(this.random)).then(() => made.process.signal("SIGINT"));
    const [came] = await Promise.all([this.settle(this.kind, wanted, made, "interrupted"), blow]);
    // The signal must not be left for the next call.
    await this.receiver.callers.of(this.kind).audit();
    return !came;
  }

  async stop(wanted) {
    const kind = this.random.pick(PROGRAMS);
    const made = this.make(kind, { ...wanted, how: this.random.pick(["announce", "start"]) });
    const blow = made.begun.then(async () => {
      await moment(this.random);
      made.process.signal("SIGSTOP");
      await Bun.sleep(this.random.magnitude(100));
      made.process.signal("SIGCONT");
    });
    await Promise.all([this.settle(kind, wanted, made), blow]);
    return true;
  }

  async kill({ tag }, { member, unread }) {
    const [message, wanted] = [unread.find((each) => each.tag === tag), { peer: member.rank, tag }];
    // Only a message of some length can be told from the next.
    if (message.bytes < 16 || message.perhapsTaken) return !(await this.receive(wanted));
    const [kind, file] = [this.random.pick(PROGRAMS), join(this.directory, "received")];
    const made = this.make(kind, { ...wanted, file, how: this.random.pick(["announce", "start"]) });
    const blow = made.begun.then(() => moment(this.random)).then(() => this.receiver.callers.kill(kind));
    const [came] = await Promise.all([this.settle(kind, wanted, made, "killed"), blow]);
    message.perhapsTaken = digest(readFileSync(file).subarray(0, message.bytes)) === message.digest;
    rmSync(file);
    return !came;
  }

  receive(wanted, timeout) {
    const kind = this.kind ?? this.receiver.nextKind();
    const made = this.make(kind, { ...wanted, timeout, how: this.random.chance(0.3) ? "start" : "block" });
    return this.settle(kind, wanted, made, timeout && "timeout");
  }

  async receiveAll(disturbance, sending) {
    const { random } = this;
    if (this.isFlood) await Promise.race([sending, Bun.sleep(500)]);
    const sureOf = ({ unread }) => unread.filter(({ perhapsTaken }) => !perhapsTaken);
    for (let tries = 0; ; tries++) {
      const sender = random.pick(this.senders.filter((each) => sureOf(each).length > 0));
      if (!sender) break;
      const wanted = { peer: random.chance(0.4) ? -1 : sender.member.rank, tag: random.pick(sureOf(sender)).tag };
      const disturbs = disturbance && (disturbance === "kill" ? tries < 2 : random.chance(0.7));
      if (!disturbs) await this.receive(wanted);
      else if (await this[disturbance](wanted, sender)) this.disturbed++;
    }
    // Whatever else comes is a message that a killed receiver did not take after all, or a duplicate.
    for (let isLast = false; !isLast; ) {
      isLast = Bun.peek.status(sending) !== "pending";
      for (const tag of TAGS) while (await this.receive({ peer: -1, tag }, 0.001));
    }
  }
}

/** `disturbance` names a method of Round. Resolves to the number of receives that it hit. */
export async function messageRound(random, world, disturbance) {
  const round = new Round(random, world, disturbance ? 0.2 : 0.03);
  const sending = Promise.all(
    round.senders.map(({ member, unread }) => sendAll(random, member, round.receiver, [...unread])),
  );
  await Promise.all([sending, round.receiveAll(disturbance, sending)]);
  return round.disturbed;
}
