// Preloaded into Bun, which needs no runner: it only reports an uncaught exception.
"use strict";

process.on("uncaughtExceptionMonitor", require("./notes.js").reportException);
