/** What the processes above this one say of it, where its variables alone would mislead. */
import { readFileSync } from "node:fs";
import type { Environment } from "../util/parse.ts";
import { lineage, type ProcessInfo, programOf } from "../util/processes.ts";

export const SHELL = /^(r?ba|da|a|z|m?k|pdk|ya|t?c|fi|po)?sh(93)?(-[\d.]+|-static)?$|^busybox$/;
export const PYTHON = /^(python|pypy)[\d.]*t?$/;

/** Options of those programs whose value is the next word. */
const OPTION_WITH_VALUE = /^([-+][oOWX]|--rcfile|--init-file)$/;

function readWords({ pid }: ProcessInfo, file: "cmdline" | "environ"): string[] {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "utf8").split("\0").filter(Boolean);
  } catch {
    return [];
  }
}

/** The variables that it started with; none if it is another user's. */
export function startingEnvironment(info: ProcessInfo): Environment {
  const split = (entry: string, at = entry.indexOf("=")): string[] => [entry.slice(0, at), entry.slice(at + 1)];
  return Object.fromEntries(readWords(info, "environ").map((entry) => split(entry)));
}

/** A shell or a Python that was given no script, and so runs what is typed. */
export function isInteractive(info: ProcessInfo): boolean {
  const program = programOf(info);
  if (!SHELL.test(program) && !PYTHON.test(program)) return false;
  const [, ...words] = readWords(info, "cmdline");
  return words.every((word, at) => /^[-+]/.test(word) || OPTION_WITH_VALUE.test(words[at - 1] ?? ""));
}

export interface SlurmTask {
  /** The process that Slurm started. */
  task: ProcessInfo;
  job: string;
  /** A number, or a word such as `batch`. */
  step: string;
}

/** The task that this process descends from. Slurm's daemon for a step has the step's id in its title. */
export function findSlurmTask(): SlurmTask | undefined {
  let task: ProcessInfo | undefined;
  for (const info of lineage()) {
    if (info.name === "slurmstepd") {
      const [, job, step] = /\[(\d+)\.(\w+)/.exec(readWords(info, "cmdline").join(" ")) ?? [];
      return task && job && step ? { task, job, step } : undefined;
    }
    task = info;
  }
  return undefined;
}
