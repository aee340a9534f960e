// Holds a real `node main.js` just before it opens the script, as a --require hook.
// src/guest/exec/interpreter.h describes the steps.
//
// Nothing here may draw a random number before the reseed: V8 and Node.js draw them in batches,
// and every clone would be left with the rest of the batch.
"use strict";

const fs = require("node:fs");
const { createRequire } = require("node:module");
const { isMainThread } = require("node:worker_threads");
const { reportException } = require("./notes.js");
const { compile } = require("./typescript.js");

const [FROM_AGENT, TO_AGENT] = [3, 4];

/** Waits for the program, and returns the name of its source. */
function takeJob() {
  const signal = Buffer.alloc(1);
  fs.writeSync(TO_AGENT, "!");
  fs.readSync(FROM_AGENT, signal);
  if (signal.toString() !== "+") return process.argv[1];
  const [source, count, ...rest] = fs.readFileSync("/run/cloche/job", "utf8").split("\0");
  process.argv.length = 2;
  for (const arg of rest.slice(0, Number(count))) process.argv.push(arg);
  for (const entry of rest.slice(Number(count), -1)) {
    const split = entry.indexOf("=");
    process.env[entry.slice(0, split)] = entry.slice(split + 1);
  }
  return source;
}

/**
 * Node.js 20 takes a file for a module when it meets a top-level await, unless that is inside a call
 * or a template, as in `console.log(await x)`. An empty export at the start tells it.
 * @param {string} path
 */
function markAsModuleIfNeeded(path) {
  const code = fs.readFileSync(path, "utf8");
  if (!code.includes("await")) return;
  const start = /^(#!.*\n)?/.exec(code)?.[0] ?? "";
  const body = code.slice(start.length);
  /** @param {Function} kind */
  const syntaxErrorAs = (kind) => {
    try {
      kind(body); // Compiles it, and runs nothing.
      return "";
    } catch (error) {
      return String(error);
    }
  };
  const asScript = syntaxErrorAs(Function);
  if (!asScript || asScript.includes("await") || syntaxErrorAs((async () => {}).constructor))
    return;
  fs.writeFileSync(path, `${start}export {}; ${body}`);
}

/**
 * Makes the process's own clocks begin with its program, as the kernel cannot.
 * @returns {() => void} To be called just before the program.
 */
function prepareClocks() {
  const { cpuUsage, uptime } = process;
  let [spent, age] = [cpuUsage(), uptime()];
  process.cpuUsage = (before = { user: 0, system: 0 }) =>
    cpuUsage({ user: before.user + spent.user, system: before.system + spent.system });
  process.uptime = () => uptime() - age;
  return () => {
    [spent, age] = [cpuUsage(), uptime()];
  };
}

function start() {
  /** @type {{ reseed(): void }} */
  const { reseed } = createRequire(__filename)("./native.node");
  // Otherwise child_process.fork would load this hook again.
  process.execArgv.splice(process.execArgv.indexOf(__filename) - 1, 2);
  for (const name of Object.keys(require.cache)) {
    if (name.startsWith(__dirname)) delete require.cache[name];
  }
  // As on a terminal: output that was written survives process.exit and a kill.
  for (const stream of [process.stdout, process.stderr]) {
    /** @type {any} */ (stream)._handle.setBlocking(true);
  }
  // As with `node -e`. Models often mix `require` with `import` or a top-level `await`.
  Object.defineProperty(globalThis, "require", {
    value: createRequire(process.argv[1]),
    writable: true,
    configurable: true,
  });
  process.on("uncaughtExceptionMonitor", reportException);
  const clock = performance;
  const restartClocks = prepareClocks();

  const source = takeJob();
  reseed();
  Object.defineProperty(clock, "timeOrigin", { value: Date.now() - clock.now() });
  if (source.endsWith(".ts")) compile(source, process.argv[1], reportException);
  else markAsModuleIfNeeded(source);
  restartClocks();
  fs.closeSync(FROM_AGENT);
  fs.closeSync(TO_AGENT);
}

if (isMainThread) start();
