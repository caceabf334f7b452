/** How jobs and keys are spelled in paths and URLs: two segments, the only shape that every store can hold. */

/** Any text becomes one short, safe segment. The digest tells jobs apart; the rest is for people. */
export function jobSegment(job: string): string {
  const readable = job.replace(/[^A-Za-z0-9]+/g, "-").slice(0, 40);
  return `muster-${readable}-${Bun.SHA256.hash(job, "hex").slice(0, 16)}`;
}

export function isJobSegment(name: string): boolean {
  return /^muster-[A-Za-z0-9-]*-[0-9a-f]{16}$/.test(name);
}

export function keySegment(key: string): string {
  return key.replaceAll("/", ".");
}

/** Whether one key segment lies exactly one level below another. */
export function isChild(segment: string, parent: string): boolean {
  return segment.startsWith(`${parent}.`) && !segment.includes(".", parent.length + 1);
}
