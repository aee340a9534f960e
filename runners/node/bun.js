// Preloaded into Bun, which needs no runner: it only reports an uncaught exception.
"use strict";

const { appendFileSync } = require("node:fs");
const { exceptionNote } = require("./notes.js");

process.on("uncaughtExceptionMonitor", (thrown) => {
  if (process.listenerCount("uncaughtException") > 0) return;
  appendFileSync("/run/cloche/notes", exceptionNote(thrown));
});
