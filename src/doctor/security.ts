import { existsSync, statSync } from "node:fs";
import { chooseUserCheck } from "../auth/user-check.ts";
import type { Settings } from "../comm/settings.ts";
import type { StoreLocation } from "../store/location.ts";
import { quote } from "../util/errors.ts";
import { ok, type Verdict, warning } from "./finding.ts";

const PROTECT_IT =
  "set MUSTER_TOKEN or MUSTER_TOKEN_FILE to the same secret on every rank, " +
  "or MUSTER_RENDEZVOUS to a directory of yours that all ranks share";

const OTHERS_WRITE = 0o002;

function checkPermissions(location: StoreLocation): Verdict {
  if (location.kind === "file" && existsSync(location.directory) && statSync(location.directory).mode & OTHERS_WRITE) {
    return warning(
      `nothing protects the job from a user who makes its entry first: anyone can write in ${quote(location.directory)}`,
      "set MUSTER_RENDEZVOUS to a directory in which only you can write",
    );
  }
  return ok("file permissions protect the job: only this user can read its secret");
}

/** What keeps other users out of the job. */
export async function checkSecurity(location: StoreLocation, settings: Settings): Promise<Verdict> {
  const caveat = location.kind === "etcd" ? ", though whoever can write to etcd can keep it from forming" : "";
  if (settings.token !== undefined) return ok(`MUSTER_TOKEN protects the job${caveat}`);
  const check = await chooseUserCheck(settings, location);
  if (!check) return checkPermissions(location);
  switch (check.kind) {
    case "munge":
      return ok(`MUNGE protects the job: only uid ${check.munge.uid} gets its secret${caveat}`);
    case "launcher":
      return ok("MUNGE protects the job: the launchers proved their user, and handed the secret down");
    case "none":
      return warning(
        `nothing protects the job, so whoever reaches its store can join, read or stop it: MUSTER_TOKEN is not set, and ${check.reason}`,
        settings.auth.isOff ? `unset MUSTER_AUTH to use MUNGE under a batch scheduler, or ${PROTECT_IT}` : PROTECT_IT,
      );
  }
}
