import { LAST_PORT } from "../../util/addresses.ts";
import { badValue } from "../../util/errors.ts";
import { type Environment, parseInteger } from "../../util/parse.ts";
import type { Fact, GlooSettings } from "../types.ts";
import { fact, requireVariable } from "../values.ts";

const HDFS = 1;
const FILE = 2;
const HTTP = 3;

function readPath(env: Environment): string {
  return requireVariable(env, "PADDLE_GLOO_FS_PATH", "the directory of Gloo's store").text;
}

function readHttpEndpoint(env: Environment): Fact<string> {
  const { name, text } = requireVariable(env, "PADDLE_GLOO_HTTP_ENDPOINT", "host:port");
  const port = Number(/^\S+:(\d+)$/.exec(text)?.[1]);
  if (!(port >= 1 && port <= LAST_PORT)) throw badValue(name, text, "host:port");
  return fact(text, name);
}

/**
 * Paddle's Gloo settings, checked in Paddle's order; undefined if they are off. A collective job passes its first
 * worker's endpoint, which is where its HTTP store is.
 */
export function readGloo(env: Environment, firstWorker?: Fact<string>): GlooSettings | undefined {
  const level = parseInteger({ name: "PADDLE_WITH_GLOO", text: env.PADDLE_WITH_GLOO ?? "0" }, Number.MIN_SAFE_INTEGER);
  if (level !== 1 && level !== 2) return undefined;

  const kinds = "1 (HDFS), 2 (a shared directory) or 3 (HTTP)";
  const { name, text } = requireVariable(env, "PADDLE_GLOO_RENDEZVOUS", kinds);
  switch (/^\+?\d+$/.test(text) ? Number(text) : undefined) {
    case HDFS:
      return {
        kind: "path",
        name: requireVariable(env, "PADDLE_GLOO_FS_NAME", "the HDFS name node").text,
        ugi: requireVariable(env, "PADDLE_GLOO_FS_UGI", "the HDFS credentials").text,
        path: readPath(env),
      };
    case FILE:
      return { kind: "path", path: readPath(env) };
    case HTTP:
      return { kind: "http", endpoint: firstWorker ?? readHttpEndpoint(env), hostedByServer: !firstWorker };
    default:
      throw badValue(name, text, kinds);
  }
}
