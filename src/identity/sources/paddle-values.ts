/** Paddle's rules for reading variables, where they differ from the other sources'. */
import { readFileSync } from "node:fs";
import { badValue, type Explanation, quote, systemReason, usageError } from "../../util/errors.ts";
import { type Environment, readVariable, type Setting } from "../../util/parse.ts";
import type { Fact } from "../types.ts";
import { isRecord, listOf, unset } from "../values.ts";

export const SERVER_LIST = "PADDLE_PSERVERS_IP_PORT_LIST";
export const TRAINER_LIST = "PADDLE_TRAINER_ENDPOINTS";
export const BACKUP_PATH = "PADDLE_BACKUP_ENV_PATH";

/** An empty variable is present here, so that an empty integer is an error and no default. */
export function present(env: Environment, name: string): Setting | undefined {
  const text = env[name];
  return text === undefined ? undefined : { name, text };
}

export function required(env: Environment, name: string, expected: string): Setting {
  return present(env, name) ?? unset(name, expected);
}

export function readList(env: Environment, name: string): Fact<string[]> | undefined {
  return listOf(readVariable(env, name));
}

function readBackup({ name, text: path }: Setting): Setting | undefined {
  let saved: unknown;
  try {
    saved = JSON.parse(readFileSync(path, "utf8").replace(/^\uFEFF/, ""));
  } catch (cause) {
    // A parser's message would quote the file, which may hold credentials.
    if (!(cause instanceof SyntaxError)) {
      throw usageError(`${name} is ${quote(path)}, which cannot be read: ${systemReason(cause)}`);
    }
  }
  const text = isRecord(saved) ? (saved[TRAINER_LIST] ?? "") : undefined;
  if (typeof text !== "string") throw badValue(name, path, "a file that holds one JSON object of strings");
  return { name: `${TRAINER_LIST} in ${name}`, text };
}

/** A list too long for the environment is in the backup file, which is opened only then. */
export function readTrainerList(env: Environment): Fact<string[]> | undefined {
  const backup = readVariable(env, BACKUP_PATH);
  return readList(env, TRAINER_LIST) ?? listOf(backup && readBackup(backup));
}

/** For a process that found no list: what to say if Paddle's variables speak of other trainers all the same. */
export function undescribedTrainers(env: Environment): Explanation | undefined {
  const count = Number(env.PADDLE_TRAINERS_NUM);
  if (!(count > 1)) return undefined;
  return {
    reason: `PADDLE_TRAINERS_NUM is ${count}, but no list describes the trainers`,
    advice:
      `set ${TRAINER_LIST} (for a parameter-server job, ${SERVER_LIST}), ` +
      "or MUSTER_RANK and MUSTER_SIZE, or MUSTER_SOURCE=single to run alone",
  };
}
