// Runs a session's cells in one Node.js. src/guest/session/session_interpreter.h has the protocol.
"use strict";

// Cells declare globals, so whatever they might shadow is taken now.
const { AsyncLocalStorage } = require("node:async_hooks");
const { Buffer } = require("node:buffer");
const fs = { ...require("node:fs") };
const { createRequire } = require("node:module");
const net = require("node:net");
const process = require("node:process");
const { setImmediate, setTimeout } = require("node:timers");
const { pathToFileURL } = require("node:url");
const { inspect, types } = require("node:util");
const vm = require("node:vm");

const { rewrite } = require("./cell.js");
const { expectInstalls } = require("./installs.js");
const { exceptionNote, note } = require("./notes.js");
const { PendingWork, trackWork } = require("./pending.js");
const { define } = require("./tools.js");
const { stripTypes } = require("./typescript.js");

/** @type {{ dup2(from: number, to: number): void, reseed(): void, restartRandom(): void }} */
const native = createRequire(__filename)("./native.node");
const { Array, Map, Number, Object, Reflect, Set, String, SyntaxError } = globalThis;
const FIRST_CWD = process.cwd();
const MOST_VARIABLES = 200;
const BRIEF = {
  depth: 1,
  maxArrayLength: 6,
  maxStringLength: 60,
  breakLength: Infinity,
  customInspect: false,
};
/** @type {Record<string, unknown>} */
const globals = globalThis;

/**
 * @typedef {object} Cell
 * @property {number} number
 * @property {string} flags
 * @property {string[]} env
 * @property {string} code
 * @property {Promise<unknown>[]} dropped
 * @property {PendingWork} work
 * @property {(exitCode: number, notes?: string) => void} end
 */

/** @type {AsyncLocalStorage<Cell>} Follows timers and promises back to the cell that made them. */
const origin = new AsyncLocalStorage();
/** @type {Cell | undefined} */
let current;
/** @type {Set<string>} */
const declared = new Set();
/** @type {Map<string, (line: number, column: number) => string>} For TypeScript, by file name. */
const positions = new Map();
let folder = "";

const isFromEarlierCell = () => (origin.getStore() ?? current) !== current;

/** What process.exit throws, to unwind the cell. */
class Exit {}

/** @param {string} path @param {string} mode @param {number} descriptor */
function reopen(path, mode, descriptor) {
  const opened = fs.openSync(path, mode);
  native.dup2(opened, descriptor);
  if (opened !== descriptor) fs.closeSync(opened);
}

/** @param {string} path */
function switchInput(path) {
  reopen(path, "r", 0);
  /** @type {import("node:fs").ReadStream | undefined} */
  let stream;
  const get = () => {
    stream ??= fs.createReadStream("", { fd: 0, autoClose: false });
    return stream;
  };
  Object.defineProperty(process, "stdin", { get, configurable: true });
}

/** @param {NodeJS.WriteStream & { fd: number }} stream */
function route(stream) {
  const background = fs.openSync(`/proc/self/fd/${stream.fd}`, "a");
  stream._write = (chunk, encoding, done) => {
    fs.writeFileSync(isFromEarlierCell() ? background : stream.fd, chunk, encoding);
    done();
  };
  stream._writev = undefined;
}

/** For a clone. Node.js caches random UUIDs and integers, so this also uses up those caches. */
function reseed() {
  native.reseed();
  native.restartRandom();
  if (!Reflect.get(process, "moduleLoadList").includes("NativeModule internal/crypto/random"))
    return;
  const { randomInt, randomUUID } = require("node:crypto");
  for (let i = 0; i < 128; i++) randomUUID();
  for (let i = 0; i < 1024; i++) randomInt(2);
}

/** Leaves the runner's frames out of an error's stack. @param {unknown} thrown */
function cleanStack(thrown) {
  if (!types.isNativeError(thrown) || typeof thrown.stack !== "string") return;
  const lines = thrown.stack.split("\n");
  const ours = /^\s+at .*(\/run\/cloche\/|node:vm:|node:async_hooks:|\/acorn\.js)/;
  const cut = lines.findIndex((line) => ours.test(line) && !line.includes("/tools.js"));
  const stack = lines.slice(0, cut < 0 ? undefined : cut).filter((line) => !ours.test(line));
  const placed = stack
    .join("\n")
    .replace(/(cell-\d+\.ts):(\d+):(\d+)/g, (whole, name, line, column) =>
      positions.has(name)
        ? `${name}:${positions.get(name)?.(Number(line), Number(column))}`
        : whole,
    );
  Reflect.set(thrown, "stack", placed);
}

/** An error from what an earlier cell left running is only background output. @param {unknown} thrown */
function fail(thrown) {
  if (thrown instanceof Exit) return;
  if (/** @type {any} */ (thrown)?.code === "ERR_SCRIPT_EXECUTION_INTERRUPTED")
    return current?.end(130);
  cleanStack(thrown);
  process.stderr.write(`${inspect(thrown)}\n`);
  if (!isFromEarlierCell()) current?.end(1, exceptionNote(thrown));
}

/** @param {Iterable<string>} names */
function variableNotes(names) {
  const shown = [...names].filter((name) => !name.startsWith("_")).slice(0, MOST_VARIABLES + 1);
  const notes = shown.map((name) => {
    const slot = Object.getOwnPropertyDescriptor(globals, name);
    if (!slot) return "";
    const { value } = slot;
    const isObject = typeof value === "object" && value !== null && !types.isProxy(value);
    const type = isObject
      ? (Object.getPrototypeOf(value)?.constructor?.name ?? "Object")
      : typeof value;
    const isLarge =
      isObject &&
      !Array.isArray(value) &&
      !types.isTypedArray(value) &&
      Object.keys(value).length > 20;
    const text = inspect(value, isLarge ? { ...BRIEF, depth: -1 } : BRIEF).replace(/\n\s*/g, " ");
    return note("variable", name, type, text.length > 120 ? `${text.slice(0, 117)}...` : text);
  });
  return notes.join("");
}

/** The insides of a timer, a server or a child process would only be noise. @param {any} value */
function textOf(value) {
  const isHandle =
    !types.isProxy(value) && typeof value?.unref === "function" && !Object.hasOwn(value, "unref");
  return isHandle ? `[${value.constructor?.name ?? "Object"}]` : inspect(value);
}

/** @param {string} code @param {string} filename */
function evaluate(code, filename) {
  const importModuleDynamically = vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER;
  const options = { filename, lineOffset: -1, importModuleDynamically, displayErrors: false };
  return vm.runInThisContext(code, { ...options, breakOnSigint: true });
}

/** @param {Cell} cell @param {boolean} isTypeScript @param {Set<string>} bound */
async function execute(cell, isTypeScript, bound) {
  const name = `cell-${cell.number}.${isTypeScript ? "ts" : "js"}`;
  const file = `${FIRST_CWD}/${name}`;
  const plain = isTypeScript
    ? stripTypes(cell.code, name)
    : { code: cell.code, position: undefined };
  if (plain.position) positions.set(name, plain.position);
  const { names, imports, functions, script } = rewrite(plain.code);

  for (const each of names) {
    // Some of Node.js's own globals, such as `crypto`, could not be assigned.
    const slot = { value: globals[each], writable: true, enumerable: true };
    Reflect.defineProperty(
      globals,
      each,
      Object.hasOwn(globals, each) ? slot : { ...slot, configurable: true },
    );
    bound.add(each);
  }
  for (const { from, options, names: wanted } of imports) {
    const module = await evaluate("(from, options) => import(from, options)", file)(from, options);
    for (const [local, exported] of wanted) {
      if (exported !== "*" && !(exported in module) && !isTypeScript) {
        throw new SyntaxError(`The module '${from}' has no export named '${exported}'`);
      }
      globals[local] = exported === "*" ? module : module[exported];
    }
  }
  if (cell !== current) return;
  if (functions) evaluate(functions, file);
  const value = await evaluate(script, file);
  const notes = value === undefined ? "" : note("value", textOf(value));
  for (const promise of cell.dropped.splice(0)) await promise;
  cell.work.beginWaiting();
  // By the next turn of the event loop, a handle that is closing now has closed.
  const end = () =>
    cell === current && cell.end(Number(process.exitCode ?? 0), notes + cell.work.note());
  const endWhenIdle = () => {
    if (cell !== current) return;
    // This timer must not count as the cell's work, which it would as long as it held the process.
    if (cell.work.isWorthWaiting()) setTimeout(() => setImmediate(endWhenIdle), 1).unref();
    else if (cell.work.isEmpty()) end();
    else setImmediate(end);
  };
  setImmediate(endWhenIdle); // A promise that was rejected just now is reported before this.
}

/** @param {Omit<Cell, "end" | "dropped" | "work">} request @param {boolean} isTypeScript @param {(exitCode: number, notes: string) => void} report */
function run(request, isTypeScript, report) {
  if (request.flags.includes("o")) {
    reopen(`${folder}/out`, "w", 1);
    reopen(`${folder}/err`, "w", 2);
  }
  if (request.flags.includes("r")) reseed();
  if (request.number === 0) return report(0, variableNotes(declared));

  const hasInput = request.flags.includes("i");
  if (hasInput) switchInput(`${folder}/in`);
  const envBefore = request.env.map((entry) => {
    const name = entry.slice(0, entry.indexOf("="));
    const old = process.env[name];
    process.env[name] = entry.slice(name.length + 1);
    return { name, old };
  });
  /** @param {string} name */
  const peek = (name) => Object.getOwnPropertyDescriptor(globals, name)?.value;
  const before = new Map(Object.keys(globals).map((name) => [name, peek(name)]));
  /** @type {Set<string>} */
  const bound = new Set();

  /** @type {Cell} */
  const cell = {
    ...request,
    dropped: [],
    work: new PendingWork(Number(request.flags.replace(/\D/g, ""))),
    end(exitCode, notes = "") {
      if (current !== cell) return;
      current = process.exitCode = undefined;
      if (hasInput) switchInput("/dev/null");
      for (const { name, old } of envBefore) {
        if (old === undefined) delete process.env[name];
        else process.env[name] = old;
      }
      const changed = Object.keys(globals).filter(
        (name) => (bound.has(name) && exitCode === 0) || !Object.is(before.get(name), peek(name)),
      );
      for (const name of changed) declared.add(name);
      before.clear();
      cell.work.forget();
      report(exitCode & 255, notes + variableNotes(changed));
    },
  };
  current = cell;
  origin.run(cell, () => execute(cell, isTypeScript, bound).catch(fail));
}

/** Null if the message is not complete yet. @param {Buffer} bytes */
function parse(bytes) {
  const fields = [];
  let at = 0;
  while (fields.length < 4 || fields.length < 4 + Number(fields[2])) {
    const end = bytes.indexOf(0, at);
    if (end < 0) return null;
    fields.push(bytes.toString("utf8", at, end));
    at = end + 1;
  }
  if (bytes.length - at < Number(fields.pop())) return null;
  const [number, flags, , ...env] = fields;
  return { number: Number(number), flags, env, code: bytes.toString("utf8", at) };
}

function setUpGlobals() {
  const fields = fs.readFileSync(`${folder}/../tools`, "utf8").split("\0");
  for (let at = 0; at + 3 < fields.length; at += 3) {
    const value = define(fields[at], fields[at + 1], fields[at + 2]);
    Reflect.defineProperty(globals, fields[at], { value, writable: true, configurable: true });
  }
  const script = { exports: {} };
  const require = Object.assign(createRequire(`${FIRST_CWD}/cell.js`), { main: script });
  const usual = {
    require,
    module: script,
    exports: script.exports,
    _keep: (/** @type {unknown} */ value) =>
      typeof value === "object" && types.isPromise(value) && origin.getStore()?.dropped.push(value),
    _importMeta: {
      url: pathToFileURL(`${FIRST_CWD}/cell.js`).href,
      dirname: FIRST_CWD,
      filename: `${FIRST_CWD}/cell.js`,
    },
    __dirname: FIRST_CWD,
    __filename: `${FIRST_CWD}/cell.js`,
  };
  for (const [name, value] of Object.entries(usual)) {
    Object.defineProperty(globals, name, { value, writable: true, configurable: true });
  }
  process.argv.length = 1;
  switchInput("/dev/null");
  route(process.stdout);
  route(process.stderr);

  process.exit = (code) => {
    if (!isFromEarlierCell()) current?.end(Number(code ?? process.exitCode ?? 0));
    throw new Exit();
  };
  // Hides the warning about the experimental option that a cell's `import` relies on.
  const warn = process.emitWarning;
  process.emitWarning = (/** @type {any} */ warning, /** @type {any[]} */ ...rest) =>
    String(warning).includes("USE_MAIN_CONTEXT_DEFAULT_LOADER") || warn(warning, ...rest);
  process.on("uncaughtException", fail);
  process.on("unhandledRejection", fail);
  process.on("SIGINT", () => current?.end(130));
}

/** @param {"javascript" | "typescript"} language */
function serve(language) {
  folder = process.env._cloche_folder ?? `/run/cloche/session/${language}`;
  delete process.env._cloche_folder;
  setUpGlobals();
  expectInstalls();
  trackWork(() => (isFromEarlierCell() || !origin.getStore() ? undefined : current?.work));
  const up = fs.openSync(`${folder}/up`, "w");
  const notesFile = fs.openSync(`${folder}/notes`, "a");
  /** @param {number} exitCode @param {string} notes */
  const report = (exitCode, notes) => {
    if (notes) fs.writeSync(notesFile, notes);
    fs.writeSync(up, `${exitCode}\n`);
  };
  let pending = Buffer.alloc(0);
  const down = new net.Socket({ fd: fs.openSync(`${folder}/down`, "r"), writable: false });
  down.on("data", (bytes) => {
    pending = Buffer.concat([pending, bytes]);
    const request = parse(pending);
    if (!request) return;
    pending = Buffer.alloc(0);
    run(request, language === "typescript", report);
  });
  fs.writeSync(up, "ready\n");
}

module.exports = { serve };
