// Lets a session's `require` find a package that was installed after it had failed to.
"use strict";

const { existsSync } = require("node:fs");
const Module = /** @type {any} */ (require("node:module"));

const INSTALL_FOLDERS = ["/home/node_modules", "/home/user/node_modules"];

/** Node.js never forgets that a package.json is missing, so it must not look for one too soon. */
function expectInstalls() {
  const find = Module._findPath;
  /** @param {string} request @param {string[] | null} folders @param {unknown[]} rest */
  Module._findPath = (request, folders, ...rest) => {
    const name = /^(@[^/]+\/)?[^./][^/]*/.exec(request)?.[0];
    /** @param {string} folder */
    const mayHaveIt = (folder) =>
      !name ||
      !INSTALL_FOLDERS.includes(folder) ||
      ["", ".js", ".json", ".node"].some((ending) => existsSync(`${folder}/${name}${ending}`));
    return find.call(Module, request, folders?.filter(mayHaveIt), ...rest);
  };
}

module.exports = { expectInstalls };
