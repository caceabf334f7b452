import { type GenericSchema, safeParse } from "valibot";
import { quote, usageError } from "../util/errors.ts";
import { didYouMean } from "../util/suggest.ts";
import { isRawNumber } from "../values/json.ts";
import { PARAMETERS, type ParameterName, type Params } from "./parameters.ts";
import { VALIBOT } from "./valibot.ts";

const schemas = new Map<ParameterName, GenericSchema>();

function schemaOf(name: ParameterName): GenericSchema {
  if (!schemas.has(name)) schemas.set(name, PARAMETERS[name].schema(VALIBOT));
  return schemas.get(name) as GenericSchema;
}

/** A null stands for a parameter that is left out, except as a value that nothing else takes the place of, or a shared one. */
export function validate(method: string, allowed: readonly ParameterName[], given: Record<string, unknown>): Params {
  const params: Record<string, unknown> = {};
  for (const name in given) {
    if (!allowed.includes(name as ParameterName)) {
      throw usageError(
        `${method} has no parameter ${quote(name)}${didYouMean(name, allowed) || `; it takes ${allowed.join(", ") || "none"}`}`,
      );
    }
    const held = given[name];
    if (name === "value" && (held !== null || (given.file ?? given.items ?? null) === null)) params.value = held;
    if (name === "expect" || name === "default" || (name === "id" && held !== null)) params[name] = held;
    if (name === "value" || name in params || held === null || held === undefined) continue;
    const parameter = PARAMETERS[name as ParameterName];
    // A float would give two long integers one colour.
    const isDigits = name === "color" && isRawNumber(held) && /^-?[1-9]\d*$/.test(held.rawJSON);
    const plain = !isRawNumber(held) ? held : isDigits ? held.rawJSON : Number(held.rawJSON);
    const result = safeParse(schemaOf(name as ParameterName), plain);
    if (!result.success)
      throw usageError(`${name} is ${JSON.stringify(held).slice(0, 200)}; expected ${parameter.expected}`);
    params[name] = result.output;
  }
  return params;
}
