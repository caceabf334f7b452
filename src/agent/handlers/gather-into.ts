/** gather with `into`: every rank's file or directory is staged to the root. */
import { procedure } from "../../comm/describe.ts";
import { usageError } from "../../util/errors.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { absolute, look } from "./staged-paths.ts";
import { checkSources } from "./transfer.ts";

export async function gatherInto(request: Request, root: number): Promise<Outcome> {
  const { params, arena, client } = request;
  const { file, into = "", archive, exclude } = params;
  const stray = (["out", "dtype"] as const).find((name) => params[name] !== undefined);
  if (stray)
    throw usageError(`${request.spell("into")} copies whole files, and does not go with ${request.spell(stray)}`);
  if (file === undefined) throw usageError(`${request.spell("into")} needs a ${request.spell("file")} to gather`);
  checkSources(request, { needsInput: true });
  look(request, "file", true);
  const { collect } = await import("../../staging/collect.ts");
  const { files, note, progress } = client;
  const bytes = await request.collective(procedure(`gather of files into a directory on root ${root}`), (call) =>
    collect(call, {
      root,
      source: absolute(file),
      into: absolute(into),
      archive,
      exclude,
      arena,
      files,
      note,
      progress,
    }),
  );
  return bytes === undefined ? undefined : jsonOutcome({ bytes }, "");
}
