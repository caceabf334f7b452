/** What becomes of the children's output. */
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { parseList } from "../identity/values.ts";
import { badValue } from "../util/errors.ts";
import { parseChoice, parseInteger, readVariable, type Setting } from "../util/parse.ts";
import { randomLetters } from "../util/random.ts";
import type { Options } from "./options.ts";

export interface Output {
  labelled: boolean;
  /** torchrun's form for the label. */
  labelTemplate?: string;
  /** The streams of a local rank that reach the launcher's own: bit 0 is standard output, bit 1 standard error. */
  shown(localRank: number): number;
  logDirectory?: string;
  /** The launcher chose the directory, because streams are redirected and the user named none. */
  temporaryLogs: boolean;
  overwrite: boolean;
  verbosity: "plan" | "warnings" | "errors";
}

const BOTH_STREAMS = 3;
/** As in ffi/os/relay.c, less the zero that ends it. */
const LABEL_BYTES = 255;

const VERBOSITIES = {
  notset: "warnings",
  debug: "plan",
  info: "warnings",
  warn: "warnings",
  warning: "warnings",
  error: "errors",
  critical: "errors",
  fatal: "errors",
} as const;

/** torchrun's notation: 1, 2 or 3 for output, error or both, for every rank or as `localRank:streams,…`. */
function parseStreams(setting: Setting | undefined): (localRank: number) => number {
  const text = setting?.text.replaceAll(" ", "") ?? "0";
  if (/^[0-3]$/.test(text)) return () => Number(text);
  if (setting && !/^\d+:[0-3](,\d+:[0-3])*$/.test(text))
    throw badValue(setting.name, setting.text, "0 to 3, or 0:1,1:3");
  const streams = new Map(text.split(",").map((item) => item.split(":").map(Number) as [number, number]));
  return (localRank) => streams.get(localRank) ?? 0;
}

export function readOutput(options: Options): Output {
  const [directory, redirects, tee, filter, level, template] = [
    "log-dir",
    "redirects",
    "tee",
    "local-ranks-filter",
    "log-level",
    "log-line-prefix-template",
  ].map((flag) => options.get(flag));
  // To torchrun, this directory means that nothing is redirected.
  const noFiles = directory?.text === "/dev/null";
  const [hidden, teed] = [parseStreams(redirects), parseStreams(tee)];
  const temporaryLogs = !directory && redirects !== undefined && redirects.text !== "0";
  const logDirectory = temporaryLogs ? join(tmpdir(), `muster-logs-${randomLetters(12)}`) : directory?.text;
  const only = filter && parseList(filter).map((text) => parseInteger({ name: filter.name, text }));
  const levels = Object.keys(VERBOSITIES) as (keyof typeof VERBOSITIES)[];
  const inherited = "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE";
  return {
    labelled: options.isOn("label") || (tee !== undefined && tee.text !== "0"),
    labelTemplate: template?.text ?? (readVariable(options.env, inherited) && options.env[inherited]),
    shown(localRank) {
      if (only && !only.includes(localRank)) return 0;
      return noFiles ? BOTH_STREAMS : (BOTH_STREAMS & ~hidden(localRank)) | teed(localRank);
    },
    logDirectory: noFiles ? undefined : logDirectory && resolve(logDirectory),
    temporaryLogs,
    overwrite: options.isOn("log-overwrite"),
    verbosity: VERBOSITIES[level ? parseChoice(level, levels) : "info"],
  };
}

/** As Python's `string.Template` fills it, where an unknown name stays as it is. */
export function fillLabel(template: string, values: Readonly<Record<string, string | number>>): string {
  const label = template.replace(/\$(?:\$|([a-z_]\w*)|\{(\w+)\})/gi, (whole, bare, braced) => {
    const name: string | undefined = bare ?? braced;
    if (name === undefined) return "$";
    return Object.hasOwn(values, name) ? `${values[name]}` : whole;
  });
  if (Buffer.byteLength(label) > LABEL_BYTES) throw badValue("the label", label, `at most ${LABEL_BYTES} bytes`);
  return label;
}
