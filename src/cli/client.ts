import python from "../clients/muster.py" with { type: "text" };
import typescript from "../clients/muster.ts" with { type: "text" };
import { usageError } from "../util/errors.ts";
import { parseChoice } from "../util/parse.ts";
import type { Command } from "./command.ts";
import { print } from "./output.ts";

const CLIENTS = { python, typescript };
const LANGUAGES = Object.keys(CLIENTS) as (keyof typeof CLIENTS)[];

export const clientCommand: Command = {
  summary: "Print a client library, as one file",
  operands: LANGUAGES.join(" | "),
  example: "muster client python > muster.py",
  run({ operands: [language, ...rest] }) {
    if (language === undefined || rest.length > 0)
      throw usageError(`client needs one language: ${LANGUAGES.join(" or ")}`);
    print(CLIENTS[parseChoice({ name: "the language", text: language }, LANGUAGES)]);
    return 0;
  },
};
