import { fs } from "../util/lazy-fs.ts";

/** The operands as Latin-1 text, a character a byte. The runtime replaces bytes that are not UTF-8; /proc has them. */
export function operandBytes(operands: readonly string[]): string[] {
  const damaged = operands.some((operand) => operand.includes("\uFFFD"));
  const words = damaged ? fs().readFileSync("/proc/self/cmdline", "latin1").split("\0").slice(0, -1) : [];
  const shift = words.length - process.argv.length;
  let position = 1;
  return operands.map((operand) => {
    if (!operand.includes("\uFFFD")) return Buffer.from(operand).toString("latin1");
    position = process.argv.indexOf(operand, position + 1);
    return words[position + shift] ?? operand;
  });
}
