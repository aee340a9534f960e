// Lets a cell's timers, requests and child processes finish, as a program's would, but not hold
// the cell for long.
"use strict";

const { createHook } = require("node:async_hooks");
const { createRequire } = require("node:module");
const { performance } = require("node:perf_hooks");
const process = require("node:process");

const { note } = require("./notes.js");

const { Map, Math, Set } = globalThis;
/** @type {{ activeRequests(): number }} */
const native = createRequire(__filename)("./native.node");

// How long the cell waits, in milliseconds, for work that will end, and for work that may not.
const [FINITE, OPEN_ENDED] = [5000, 1000];
/** @type {Map<string, [name: string, patience: number]>} By the type of the async resource. */
const KINDS = new Map([
  ["Timeout", ["a timer", FINITE]],
  ["PROCESSWRAP", ["a child process", FINITE]],
  ["WORKER", ["a worker", FINITE]],
  ["PIPEWRAP", ["a pipe", OPEN_ENDED]],
  ["TCPWRAP", ["a connection", OPEN_ENDED]],
  ["TCPSERVERWRAP", ["a server", 0]],
  ["PIPESERVERWRAP", ["a server", 0]],
  ["UDPWRAP", ["a UDP socket", 0]],
  ["FSEVENTWRAP", ["a file watcher", 0]],
]);

/** @typedef {{ type: string, resource: any, due: number }} Item */

/** What would keep a program alive. @param {Item} item */
const isAlive = ({ resource }) => !resource._destroyed && Boolean(resource.hasRef?.());

/** What one cell has started. */
class PendingWork {
  /** @type {Item[]} */ #items = [];
  #pruneAt = 1000;
  #endedAt = 0;
  #latest = 0;

  /** @param {number} timeout The cell's, in milliseconds. */
  constructor(timeout) {
    this.deadline = performance.now() + timeout;
  }

  /** @param {string} type @param {any} resource */
  add(type, resource) {
    // The newest handle is not ready to be asked yet, so this prunes first.
    if (this.#items.length >= this.#pruneAt) {
      this.#items = this.#items.filter(isAlive);
      this.#pruneAt = 1000 + 2 * this.#items.length;
    }
    const due = type === "Timeout" ? performance.now() + resource._idleTimeout : 0;
    this.#items.push({ type, resource, due });
  }

  /** Call this when the cell's own code has ended. Waiting never makes a cell time out. */
  beginWaiting() {
    this.#endedAt = performance.now();
    this.#latest = (this.#endedAt + this.deadline) / 2;
  }

  isWorthWaiting() {
    const now = performance.now();
    /** @param {number} patience */
    const limitOf = (patience) => Math.min(this.#endedAt + patience, this.#latest);
    if (native.activeRequests() > 0) {
      const usesFiles = () =>
        process.getActiveResourcesInfo().some((kind) => /^(FSReq|CloseReq)/.test(kind));
      if (now < limitOf(FINITE) || usesFiles()) return true;
    }
    this.#items = this.#items.filter(isAlive);
    return this.#items.some(({ type, resource, due }) => {
      const limit = limitOf(resource._repeat ? OPEN_ENDED : (KINDS.get(type)?.[1] ?? 0));
      return Math.max(now, due) < limit;
    });
  }

  isEmpty() {
    return this.#items.length === 0;
  }

  /** Names what still runs, such as "a server, a timer". */
  note() {
    const types = new Set(this.#items.filter(isAlive).map((item) => item.type));
    if (types.has("PROCESSWRAP")) types.delete("PIPEWRAP");
    const names = new Set([...types].map((type) => KINDS.get(type)?.[0]));
    return names.size > 0 ? note("running", [...names].join(", ")) : "";
  }

  /** A timer that goes on keeps its cell, and so this, from being freed. */
  forget() {
    this.#items = [];
  }
}

/** @param {() => PendingWork | undefined} owner The work of the running cell, if it is the caller. */
function trackWork(owner) {
  createHook({
    init(_id, type, _trigger, resource) {
      if (type !== "PROMISE" && KINDS.has(type)) owner()?.add(type, resource);
    },
  }).enable();
}

module.exports = { PendingWork, trackWork };
