// Turns TypeScript into JavaScript, with esbuild.
"use strict";

const { Buffer } = require("node:buffer");
const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const { SourceMap } = require("node:module");
const process = require("node:process");

const { JSON, SyntaxError } = globalThis;
const SPAWNING = {
  encoding: /** @type {const} */ ("utf8"),
  env: { PATH: "/usr/local/bin:/usr/bin:/bin" },
};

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
    ...(bundle ? ["--bundle", "--packages=external", "--external:/run/cloche/*"] : []),
    "--tree-shaking=false",
    "--sourcemap=inline",
    "--log-level=error",
    "--log-override:empty-import-meta=error",
  ];
  if (format === "esm") args.push("--banner:js=export {};"); // So that Node.js need not guess.
  const result = spawnSync("esbuild", args, SPAWNING);
  // The program may be about to write the file that it imports.
  const isUnresolved = bundle && result.stderr?.includes("Could not resolve");
  return isUnresolved ? esbuild(source, target, format, false) : result;
}

/** @param {string} stderr */
function errorIn(stderr) {
  const error = new SyntaxError(/\[ERROR\] (.*)/.exec(stderr)?.[1]);
  error.stack = stderr;
  return error;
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
    const cause = result.error?.message.replace(/.*ENOENT/, "the image does not have it");
    console.error(`cloche: cannot run esbuild: ${cause ?? result.signal}`);
    process.exit(127);
  }
  process.stderr.write(result.stderr);
  report(errorIn(result.stderr));
  process.exit(1);
}

/**
 * For a cell. Imports that it does not use are kept, since a later cell may.
 * @param {string} source
 * @param {string} name
 */
function stripTypes(source, name) {
  const args = [
    "--loader=ts",
    `--sourcefile=${name}`,
    `--target=node${process.versions.node}`,
    "--sourcemap=inline",
    "--sources-content=false",
    "--log-level=error",
    '--tsconfig-raw={"compilerOptions":{"verbatimModuleSyntax":true}}',
  ];
  const result = spawnSync("esbuild", args, {
    ...SPAWNING,
    input: source,
    cwd: "/",
    maxBuffer: 2 ** 26,
  });
  if (result.status !== 0)
    throw result.stderr
      ? errorIn(result.stderr)
      : (result.error ?? new Error("esbuild was stopped"));
  const mark = result.stdout.lastIndexOf("//# sourceMappingURL=");
  const map = result.stdout.slice(result.stdout.lastIndexOf(",") + 1);
  /** @param {number} line @param {number} column */
  const position = (line, column) => {
    const parsed = new SourceMap(JSON.parse(Buffer.from(map, "base64").toString()));
    const { originalLine = line - 1, originalColumn = 0 } = /** @type {any} */ (
      parsed.findEntry(line - 1, column - 1)
    );
    return `${originalLine + 1}:${originalColumn + 1}`;
  };
  return { code: result.stdout.slice(0, mark), position };
}

module.exports = { compile, stripTypes };
