// Functions that run on the host. docs/sessions-http.md describes a call and its answer.
//
// They block, so they work with or without `await`.
"use strict";

const { Buffer } = require("node:buffer");
const fs = require("node:fs");
const { createRequire } = require("node:module");
const { types } = require("node:util");

/** @type {{ connectToHost(): number }} */
const native = createRequire(__filename)("./native.node");
const LARGEST_CALL = 16 * 2 ** 20;

/** @param {any} value @returns {unknown} */
function pack(value) {
  if (typeof value === "number" && !Number.isFinite(value)) return { $float: String(value) };
  if (value instanceof ArrayBuffer) return pack(new Uint8Array(value));
  if (value instanceof Uint8Array) return { $bytes: Buffer.from(value).toString("base64") };
  if (Array.isArray(value)) return value.map(pack);
  if (typeof value?.toJSON === "function") return pack(value.toJSON());
  const isOpaque = types.isMap(value) || types.isSet(value) || types.isPromise(value);
  if (isOpaque || ["function", "symbol", "bigint"].includes(typeof value)) {
    throw new TypeError(
      `a tool takes JSON values and bytes, not ${value.constructor.name}; convert it`,
    );
  }
  if (typeof value !== "object" || value === null) return value;
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  const packed = Object.fromEntries(entries.map(([key, item]) => [key, pack(item)]));
  return entries.length === 1 && entries[0][0].startsWith("$") ? { $dict: packed } : packed;
}

/** @param {any} value @returns {unknown} */
function unpack(value) {
  if (Array.isArray(value)) return value.map(unpack);
  if (typeof value !== "object" || value === null) return value;
  const [only] = Object.keys(value).length === 1 ? Object.keys(value) : [];
  if (only === "$bytes") return Buffer.from(value.$bytes, "base64");
  if (only === "$float") return Number(value.$float.replace("inf", "Infinity"));
  const entries = Object.entries(only === "$dict" ? value.$dict : value);
  return Object.fromEntries(entries.map(([key, item]) => [key, unpack(item)]));
}

/** @param {string} request */
function exchange(request) {
  const socket = native.connectToHost();
  if (socket < 0) throw new Error("the tool cannot be reached; close some files or sockets");
  try {
    fs.writeFileSync(socket, request);
    const pieces = [];
    for (let size = -1; size !== 0; ) {
      const piece = Buffer.allocUnsafe(65_536);
      try {
        size = fs.readSync(socket, piece);
        pieces.push(piece.subarray(0, size));
      } catch (error) {
        if (/** @type {any} */ (error).code !== "EINTR") throw error;
      }
    }
    return Buffer.concat(pieces).toString();
  } finally {
    fs.closeSync(socket);
  }
}

/**
 * JavaScript has no keywords, so an object after all the positional parameters stands for them.
 * @param {string} signature
 */
function placeOfKeywords(signature) {
  let flat = signature.slice(1).replace(/'(\\.|[^'])*'|"(\\.|[^"])*"/g, "");
  for (let before = ""; before !== flat; ) {
    before = flat;
    flat = flat.replace(/\([^()]*\)|\[[^[\]]*\]|\{[^{}]*\}/g, "");
  }
  const parameters = flat.split(",").map((text) => text.trim());
  return parameters.filter((text) => text !== "/").findIndex((text) => /^\*(\*|$)/.test(text));
}

/** @param {string} name @param {string} signature @param {string} description */
function define(name, signature, description) {
  const place = placeOfKeywords(signature);
  /** @param {any[]} args */
  const tool = (...args) => {
    const hasKeywords = args.length === place + 1 && args[place]?.constructor === Object;
    const kwargs = hasKeywords ? args.pop() : {};
    const text = JSON.stringify({ args: pack(args), kwargs: pack(kwargs) });
    if (Buffer.byteLength(text) > LARGEST_CALL) {
      throw new RangeError(`the arguments of ${name} pass 16 MiB as JSON; put the data in a file`);
    }
    const answer = JSON.parse(exchange(`${name}\n${text}\n`) || "{}");
    if ("value" in answer) return unpack(answer.value);
    const error = new Error(answer.error?.message ?? `${name} gave no answer`);
    error.name = answer.error?.name ?? "Error";
    Error.captureStackTrace(error, tool);
    throw error;
  };
  return Object.defineProperties(tool, {
    name: { value: name },
    signature: { value: signature, enumerable: true },
    description: { value: description, enumerable: true },
    toString: { value: () => `/** ${description} */\nfunction ${name}${signature}` },
  });
}

module.exports = { define };
