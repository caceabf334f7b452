import { jsonValue, type Value } from "../comm/values.ts";
import { Span } from "../native/memory.ts";
import { ALREADY_MADE, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { isObject } from "../values/json.ts";
import { asBase64, textOrBase64 } from "../values/text.ts";
import type { Outcome } from "./request.ts";

export function valueFromJson(given: unknown): Value {
  if (typeof given === "string" && given.isWellFormed()) return { form: "text", data: Span.of(given) };
  if (!isObject(given) || typeof given.base64 !== "string" || Object.keys(given).length > 1) return jsonValue(given);
  try {
    return { form: "binary", data: Span.of(Uint8Array.fromBase64(given.base64)) };
  } catch {
    throw usageError('value has the form {"base64": …}, but its text is not base64');
  }
}

function valueToJson({ form, data }: Value): string {
  const bytes = data.bytes();
  if (form === "json") return bytes.toString();
  return JSON.stringify(form === "binary" || form === "pickle" ? asBase64(bytes) : textOrBase64(bytes));
}

export function requireJsonRoom(bytes: number, remark = ""): void {
  if (bytes <= LIMITS.jsonResultBytes) return;
  throw usageError(
    `the result has ${bytes} bytes, more than the ${LIMITS.jsonResultBytes} that go into JSON; ask for it in a file${remark}`,
  );
}

export function outcomeToJson(outcome: Outcome): string {
  if (!outcome || "json" in outcome) return outcome?.json ?? "null";
  const values = "value" in outcome ? [outcome.value] : outcome.values;
  requireJsonRoom(
    values.reduce((sum, { data }) => sum + data.length, 0),
    ALREADY_MADE,
  );
  if ("values" in outcome) return `[${values.map(valueToJson).join(",")}]`;
  const json = valueToJson(outcome.value);
  return outcome.from === undefined ? json : `{"from":${outcome.from},"value":${json}}`;
}
