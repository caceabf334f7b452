/** map, for the command; and queue and next, for a loop in a client. */
import type { Task } from "../../coordination/queue.ts";
import { type AgentCalls, Channel, type CommandCalls } from "../../map/channel.ts";
import { QueueMember } from "../../map/member.ts";
import type { Display } from "../../map/reporter.ts";
import { emptyOutput, type Output, releaseOutput } from "../../map/spool.ts";
import { MusterError, usageError } from "../../util/errors.ts";
import { type Client, jsonOutcome, type Outcome, type Request } from "../request.ts";
import { withSharedState } from "./keys.ts";

function join(request: Request, connection: AbortSignal, display: Display): Promise<QueueMember> {
  const { world, method, params, caller, client } = request;
  return withSharedState(request, () =>
    QueueMember.join(world, {
      title: method,
      root: request.rankIn(world, "root"),
      keepsOrder: params.keep_order ?? false,
      retries: params.retries ?? 0,
      halts: params.halt ?? false,
      log: params.log,
      caller: { timeout: caller.timeout, note: caller.note, hasGone: caller.hasGone },
      connection,
      display,
      files: client.files,
    }),
  );
}

export async function map(request: Request): Promise<Outcome> {
  const { client, world } = request;
  const { signal, messages } = client as Required<Client>;
  const outputs = new Map<number, Output>();
  const calls: AgentCalls = {
    async add({ isLast }, bytes) {
      const wantsMore = await member.add(bytes.length > 0 ? bytes.toString().split("\n") : [], isLast);
      return { wantsMore, status: member.status };
    },
    output({ ticket, stream }, bytes) {
      const output = outputs.get(ticket) ?? emptyOutput();
      outputs.set(ticket, output);
      output[stream].append(bytes);
    },
    next({ result }) {
      const output = result && outputs.get(result.ticket);
      if (output) outputs.delete(result.ticket);
      return member.next(result, output);
    },
    fail: (failure) => member.fail(MusterError.from(failure)),
    leave: () => member.leave(),
  };
  const channel = new Channel<AgentCalls, CommandCalls>(calls, messages.send);
  signal.addEventListener("abort", () => channel.close());
  const member = await join(request, signal, {
    note: client.note,
    print: (stream, bytes) => channel.call("print", { stream }, bytes),
    progress: (status) => void channel.call("progress", status).catch(() => {}),
    report: (message) => channel.call("report", message),
  });
  try {
    messages.listen(channel.receive);
    channel.call("joined", { isRoot: member.isRoot, name: world.nameOf(world.rank) }).catch(() => {});
    const ending = await member.ended;
    return jsonOutcome(ending, JSON.stringify(ending));
  } finally {
    channel.close();
    for (const output of outputs.values()) releaseOutput(output);
  }
}

interface Loop {
  /** The connection's calls wait for each other on this. */
  member: Promise<QueueMember>;
  isListing: boolean;
  isAsking?: boolean;
  current?: { task: Task; start: number };
}

/** By their connections. */
const loops = new WeakMap<AbortSignal, Loop>();

export async function queue(request: Request): Promise<Outcome> {
  const { items = [], more = false } = request.params;
  const connection = request.client.connection as AbortSignal;
  const known = loops.get(connection);
  if (known && !known.isListing)
    throw usageError("this connection is in a queue already; call next until it gives null");
  const joining = known?.member ?? join(request, connection, {});
  const adding = joining.then(async (member) => {
    if (member.isRoot)
      await member.add(
        items.map((item) => JSON.stringify(item)),
        !more,
      );
    return member;
  });
  loops.set(connection, { member: adding, isListing: more });
  try {
    return jsonOutcome((await adding).status ?? null, "");
  } catch (cause) {
    loops.delete(connection);
    throw cause;
  }
}

export async function next({ client }: Request): Promise<Outcome> {
  const { connection, signal } = client as Required<Client>;
  const loop = loops.get(connection);
  if (!loop || loop.isListing) throw usageError("next needs a queue, with all of its items, on the same connection");
  if (loop.isAsking) throw usageError("a next of this connection is still waiting; a loop takes one item at a time");
  const { current } = loop;
  loop.isAsking = true;
  try {
    const member = await loop.member;
    signal.onabort = () => void member.leave();
    if (signal.aborted) await member.leave();
    const seconds = current ? Date.now() / 1000 - current.start : 0;
    const task = await member.next(
      current && { ticket: current.task.ticket, status: 0, start: current.start, seconds },
    );
    if (task) {
      loop.current = { task, start: Date.now() / 1000 };
      loop.isAsking = false;
      return { json: `{"index":${task.item.index},"item":${task.item.json}}`, plain: "" };
    }
    const { failure } = await member.ended;
    if (failure) throw MusterError.from(failure);
    return undefined;
  } finally {
    if (loop.isAsking) loops.delete(connection);
  }
}
