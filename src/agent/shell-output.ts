/** What a command prints of a call's outcome. */
import type { Value } from "../comm/values.ts";
import { Span } from "../native/memory.ts";
import { isNpyPath } from "../values/npy.ts";
import { isText } from "../values/text.ts";
import { outcomeToJson } from "./json-values.ts";
import type { Outcome } from "./request.ts";
import type { ShellRequest } from "./shell-protocol.ts";

const NEWLINE = Span.of("\n");

function endsInNewline({ data }: Value): boolean {
  return data.length > 0 && data.slice(data.length - 1).bytes()[0] === 10;
}

/** A newline between the parts of an archive or of an array would damage it. An argument is a line, in any encoding. */
function printsAsLines(values: Value[], { method, params: { file, dtype }, raw }: ShellRequest): boolean {
  if (raw || (typeof file === "string" && (dtype !== undefined || isNpyPath(file)))) return false;
  if (method === "alltoall" && file === undefined) return true;
  return values.every(({ form, data }) => form === "text" || isText(data));
}

export function toPrint(outcome: Outcome, request: ShellRequest): Span[] {
  if (!outcome) return [];
  if (request.json) return [Span.of(outcomeToJson(outcome)), NEWLINE];
  if ("plain" in outcome) return [Span.of(outcome.plain)];
  if ("values" in outcome) {
    const asLines = printsAsLines(outcome.values, request);
    return outcome.values.flatMap((value) => (asLines && !endsInNewline(value) ? [value.data, NEWLINE] : [value.data]));
  }
  const { form, data } = outcome.value;
  return form === "text" || form === "json" ? [data, NEWLINE] : [data];
}
