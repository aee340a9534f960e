// Turns the TypeScript source into the JavaScript file that Node.js is about to run.
"use strict";

const { spawnSync } = require("node:child_process");
const fs = require("node:fs");

/**
 * Types are stripped, not checked. Uploaded modules are bundled in; packages are left to Node.js.
 * @param {string} source
 * @param {string} target
 * @param {"cjs" | "esm"} format
 * @param {boolean} bundle
 * @returns {import("node:child_process").SpawnSyncReturns<string>}
 */
function esbuild(source, target, format, bundle = true) {
  const args = [
    source,
    `--outfile=${target}`,
    `--format=${format}`,
    `--target=node${process.versions.node}`,
    "--platform=node",
    ...(bundle ? ["--bundle", "--packages=external"] : []),
    "--tree-shaking=false",
    "--sourcemap=inline",
    "--log-level=error",
    "--log-override:empty-import-meta=error",
  ];
  if (format === "esm") args.push("--banner:js=export {};"); // So that Node.js need not guess.
  const result = spawnSync("esbuild", args, {
    encoding: "utf8",
    env: { PATH: "/usr/local/bin:/usr/bin:/bin" },
  });
  // The program may be about to write the file that it imports.
  const isUnresolved = bundle && result.stderr?.includes("Could not resolve");
  return isUnresolved ? esbuild(source, target, format, false) : result;
}

function isModulePackage() {
  try {
    return JSON.parse(fs.readFileSync("package.json", "utf8")).type === "module";
  } catch {
    return false;
  }
}

/**
 * Ends the process if the source does not compile.
 * @param {string} source
 * @param {string} target
 * @param {(error: Error) => void} report
 */
function compile(source, target, report) {
  // CommonJS keeps `require.main` and `__dirname`, but has no top-level await or `import.meta`.
  let result = esbuild(source, target, isModulePackage() ? "esm" : "cjs");
  if (result.status !== 0 && result.stderr?.includes('"cjs"')) {
    result = esbuild(source, target, "esm");
  }
  if (result.status === 0) return;
  if (result.error || result.signal) {
    console.error(`cloche: cannot run esbuild: ${result.error?.message ?? result.signal}`);
    process.exit(127);
  }
  process.stderr.write(result.stderr);
  const error = new SyntaxError(/\[ERROR\] (.*)/.exec(result.stderr)?.[1]);
  error.stack = result.stderr;
  report(error);
  process.exit(1);
}

module.exports = { compile };
