import { version } from "../../package.json";
import { ERROR_KINDS } from "../util/errors.ts";
import { PARAMETERS } from "./parameters.ts";
import { METHODS, type Method, type MethodName, parametersOf } from "./table.ts";

export function rpcMethodNames(): MethodName[] {
  return (Object.keys(METHODS) as MethodName[]).filter((name) => "result" in METHODS[name]);
}

function describeMethod(name: MethodName): object {
  const method: Method = METHODS[name];
  const params = parametersOf(name).map((parameter) => ({
    name: parameter,
    description: PARAMETERS[parameter].help,
    required: method.required?.includes(parameter) ?? false,
    schema: PARAMETERS[parameter].jsonSchema,
  }));
  return {
    name,
    summary: method.summary,
    paramStructure: "by-name",
    params: params.toSorted((a, b) => Number(b.required) - Number(a.required)),
    result: { name: "result", description: method.result, schema: {} },
    errors: Object.keys(ERROR_KINDS).map((kind) => ({ $ref: `#/components/errors/${kind}` })),
  };
}

export function openRpcDocument(): object {
  const errors = Object.entries(ERROR_KINDS).map(([kind, { code }]) => [kind, { code, message: kind }]);
  return {
    openrpc: "1.3.2",
    info: { title: "muster", version },
    methods: rpcMethodNames().map(describeMethod),
    components: { errors: Object.fromEntries(errors) },
  };
}
