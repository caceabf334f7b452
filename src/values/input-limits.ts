/** The limits on text from standard input, which are checked as it arrives, since it may have no end. */
import { usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { jsonLimitCheck } from "./json.ts";
import { tooManyNumbers, tooMuchJson } from "./operands.ts";

/** Takes the input's chunks in order, and throws at the first that goes past a limit. */
export type InputCheck = (chunk: Buffer) => void;

const NAME = "standard input";

/** `count` gets Latin-1 text with no byte-order mark. UTF-16 has only its length checked until it is whole. */
function textCheck(count: (text: string) => void, advice = "pass large data with --file"): InputCheck {
  let bytes = 0;
  let isUtf16 = false;
  return (chunk) => {
    const text = chunk.toString("latin1");
    const isFirst = bytes === 0;
    bytes += chunk.length;
    if (bytes > LIMITS.textInputBytes)
      throw usageError(`${NAME} has more than ${LIMITS.textInputBytes} bytes; ${advice}`);
    if (isFirst) isUtf16 = /^[\xfe\xff]/.test(text);
    if (!isUtf16) count(isFirst ? text.replace(/^\xef\xbb\xbf/, "") : text);
  };
}

function wordCounter(): (text: string) => void {
  let words = 0;
  let isInWord = false;
  return (text) => {
    for (let index = 0; index < text.length; index++) {
      const isBlank = text.charCodeAt(index) <= 0x20;
      if (!isBlank && !isInWord && ++words > LIMITS.inlineValues) throw tooManyNumbers(NAME);
      isInWord = !isBlank;
    }
  };
}

export function numbersCheck(): InputCheck {
  let count: ((text: string) => void) | undefined;
  return textCheck((text) => {
    const first = count ? undefined : /[!-~]/.exec(text)?.[0];
    if (first) count = "[{".includes(first) ? jsonLimitCheck() : wordCounter();
    try {
      count?.(text);
    } catch (cause) {
      throw cause instanceof RangeError ? tooMuchJson(NAME, cause) : cause;
    }
  });
}

export function keyedCheck(): InputCheck {
  return textCheck(() => {}, "combine the lines of each key first, or reduce a part at a time");
}

export function tooManyLines(): Error {
  return usageError(`${NAME} has more than ${LIMITS.ranks} lines; expected one for each rank`);
}

export function linesCheck(): InputCheck {
  let lines = 0;
  let isBlank = true;
  return textCheck((text) => {
    for (let index = 0; index < text.length; index++) {
      const code = text.charCodeAt(index);
      if (code === 0x0a) isBlank = true;
      if (code <= 0x20 || !isBlank) continue;
      isBlank = false;
      if (++lines > LIMITS.ranks) throw tooManyLines();
    }
  });
}
