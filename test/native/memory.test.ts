import { expect, test } from "bun:test";
import { Span } from "../../src/native/memory.ts";

test("a span refuses bytes past its end", () => {
  const span = Span.of(Buffer.alloc(8));
  expect(() => span.slice(4).fill(Span.of("12345"))).toThrow("not within");
  expect(() => span.slice(9)).toThrow("not within");
  expect(span.bytes()).toEqual(Buffer.alloc(8));
});
