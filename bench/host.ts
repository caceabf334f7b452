import type { createNetwork } from "../test/system/support/hosts.ts";

export type Host = Awaited<ReturnType<typeof createNetwork>>["hosts"][number];

/** Runs a program that has to succeed, and returns what it printed. */
export async function output(host: Host, argv: string[], env: Record<string, string> = {}): Promise<string> {
  const { status, stdout, stderr } = await host.start(argv, { env }).done;
  if (status !== 0) throw new Error(`status ${status} from ${argv.join(" ")}\n${stdout}${stderr}`);
  return stdout;
}

/** The times in what `muster bench --json` or a peer printed. */
export function microseconds(printed: string): number[] {
  const rows = JSON.parse(/^\[\{.*\]$/m.exec(printed)?.[0] ?? printed) as { microseconds: number }[];
  return rows.map((row) => row.microseconds);
}

export async function secondsOf(work: () => Promise<unknown>): Promise<number> {
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}
