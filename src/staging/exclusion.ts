/** Which names `--exclude` leaves out. Patterns mean what they do to rsync. */
import { raw } from "./files.ts";

/** `path` is an entry's, such as `/a/b`. */
export type Exclusion = (path: string, isDirectory: boolean) => boolean;

function compile(pattern: string): { glob: Bun.Glob; onlyDirectories: boolean } {
  const [, anchor, body, slash] = /^(\.?\/+)?(.*?)(\/*)$/s.exec(pattern) ?? [];
  // With something before it, an exclamation mark negates nothing.
  return { glob: new Bun.Glob(`top/${anchor ? "" : "**/"}${body}`), onlyDirectories: slash !== "" };
}

export function exclusionOf(patterns: readonly string[] = []): Exclusion | undefined {
  if (patterns.length === 0) return undefined;
  const rules = patterns.map(compile);
  return (path, isDirectory) => {
    const text = `top${raw(path)}`;
    return rules.some(({ glob, onlyDirectories }) => (isDirectory || !onlyDirectories) && glob.match(text));
  };
}
