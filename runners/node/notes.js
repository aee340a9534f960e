// What a runner tells the host about the code. src/wire/messages.h has the form.
"use strict";

const { appendFileSync } = require("node:fs");
const { inspect, types } = require("node:util");

const { Error, String } = globalThis;
const LONGEST_TEXT = 16_000;

/** @param {unknown} value */
function field(value) {
  const text = String(value).replaceAll("\0", "\\x00");
  const half = LONGEST_TEXT / 2;
  const short =
    text.length > LONGEST_TEXT ? `${text.slice(0, half)}\n[...]\n${text.slice(-half)}` : text;
  return `${short}\0`;
}

/** @param {unknown[]} values */
function note(...values) {
  return values.map(field).join("");
}

/** @param {unknown} thrown */
function exceptionNote(thrown) {
  return types.isNativeError(thrown) || thrown instanceof Error
    ? note("exception", thrown.name, thrown.message, thrown.stack)
    : note("exception", typeof thrown, typeof thrown === "string" ? thrown : inspect(thrown), "");
}

/** For a run, in which nothing may have caught it. @param {unknown} thrown */
function reportException(thrown) {
  if (process.listenerCount("uncaughtException") > 0) return;
  try {
    appendFileSync("/run/cloche/notes", exceptionNote(thrown));
  } catch {
    // The program may have broken anything; the runtime still prints the error itself.
  }
}

module.exports = { exceptionNote, note, reportException };
