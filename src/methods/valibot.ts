import {
  array,
  boolean,
  custom,
  integer,
  maxValue,
  minValue,
  number,
  picklist,
  pipe,
  regex,
  safeInteger,
  string,
  transform,
  union,
  unknown,
} from "valibot";

/** The part of valibot that the schemas use, so that the rest is left out of the binary. */
export const VALIBOT = {
  array,
  boolean,
  custom,
  integer,
  maxValue,
  minValue,
  number,
  picklist,
  pipe,
  regex,
  safeInteger,
  string,
  transform,
  union,
  unknown,
};
export type Valibot = typeof VALIBOT;
