// Rewrites a cell so that it can await and import, and so that what it declares becomes a global
// that a later cell may declare again. Every line stays where it was.
"use strict";

const { readFileSync } = require("node:fs");
const { runInNewContext } = require("node:vm");

// Debian's Node.js needs this parser for itself, so every image with Node.js has it. It gets globals
// of its own, which no cell can replace.
const filename = "/usr/share/nodejs/acorn/dist/acorn.js";
const acorn = runInNewContext(`${readFileSync(filename, "utf8")};acorn`, {}, { filename });

const { Object } = globalThis;

/** @typedef {{ type: string, start: number, end: number, [key: string]: any }} Syntax */
/** @typedef {{ from: string, options: object, names: [string, string][] }} Import */

const PARSING = {
  ecmaVersion: "latest",
  allowAwaitOutsideFunction: true,
  allowImportExportEverywhere: true,
  allowHashBang: true,
};

/** @param {string} text */
const blank = (text) => text.replace(/[^\r\n]/g, " ");

/**
 * @param {Syntax | null} pattern
 * @returns {string[]}
 */
function namesIn(pattern) {
  if (!pattern) return [];
  if (pattern.type === "Identifier") return [pattern.name];
  const parts = pattern.properties ?? pattern.elements;
  return (parts ?? [pattern.value ?? pattern.left ?? pattern.argument]).flatMap(namesIn);
}

class Rewrite {
  /** @type {string[]} */ names = [];
  /** @type {Import[]} */ imports = [];
  /** @type {Syntax[]} */ functions = [];
  /** @type {[number, number, string][]} */ edits = [];

  /** @param {string} source */
  constructor(source) {
    this.source = source;
  }

  /** @param {number} start @param {number} end */
  erase(start, end) {
    this.edits.push([start, end, `;${blank(this.source.slice(start + 1, end))}`]);
  }

  /** As a statement, `{a: 1}` would be a block. @param {Syntax} expression */
  discard({ start, end }) {
    this.edits.push([start, start, "void ["], [end, end, "]"]);
  }

  /** @param {Syntax} node @param {boolean} isLast */
  statement(node, isLast) {
    if (node.type === "ImportDeclaration") {
      this.import(node);
    } else if (node.type.startsWith("Export")) {
      const kept = node.declaration?.id || node.declaration?.declarations ? node.declaration : null;
      this.erase(node.start, node.declaration?.start ?? node.end);
      if (kept) this.statement(kept, false);
      else if (node.declaration) this.discard(node.declaration);
    } else if (node.type === "FunctionDeclaration") {
      this.names.push(node.id.name);
      this.functions.push(node);
      this.erase(node.start, node.end);
    } else if (node.type === "ClassDeclaration") {
      this.names.push(node.id.name);
      this.edits.push([node.start, node.start, `;${node.id.name} = `], [node.end, node.end, ";"]);
    } else if (node.type === "VariableDeclaration") {
      this.declaration(node, false);
    } else if (isLast && node.expression && node.expression.type !== "AssignmentExpression") {
      const end = this.source[node.end - 1] === ";" ? node.end - 1 : node.end;
      this.edits.push([node.start, node.start, ";return ("], [end, end, ")"]);
    } else {
      this.nested(node);
    }
  }

  /** `const a = 1` becomes `void (a = 1)`. @param {Syntax} node @param {boolean} isInLoopHead */
  declaration(node, isInLoopHead) {
    /** @type {Syntax[]} */
    const items = node.declarations;
    this.names.push(...items.flatMap((item) => namesIn(item.id)));
    const keywordEnd = node.start + node.kind.length;
    this.edits.push([node.start, keywordEnd, isInLoopHead ? blank(node.kind) : "void("]);
    for (const item of items) {
      if (!item.init && node.kind === "let") this.edits.push([item.end, item.end, " = void 0"]);
    }
    const { end } = items[items.length - 1];
    if (!isInLoopHead) this.edits.push([end, end, end === node.end ? ");" : ")"]);
  }

  /**
   * A `var` in a block belongs to the whole cell. The cell waits for a promise that a statement
   * drops, as in `if (require.main === module) main()`, since a program would.
   * @param {Syntax} node
   */
  nested(node) {
    const call = node.type === "ExpressionStatement" ? node.expression : undefined;
    if (call?.type === "CallExpression" && call.callee.object?.name !== "console") {
      const end = this.source[node.end - 1] === ";" ? node.end - 1 : node.end;
      this.edits.push([node.start, node.start, "_keep("], [end, end, ")"]);
    }
    for (const child of Object.values(node).flat()) {
      if (typeof child?.type !== "string" || /Function|Class|Expression$/.test(child.type))
        continue;
      if (child.kind === "var")
        this.declaration(child, node.type.startsWith("For") && child !== node.body);
      else this.nested(child);
    }
  }

  /** @param {Syntax} node */
  import(node) {
    /** @param {Syntax} item @returns {[string, string]} */
    const pair = (item) => {
      const whole = item.type === "ImportDefaultSpecifier" ? "default" : "*";
      return [item.local.name, item.imported?.name ?? item.imported?.value ?? whole];
    };
    const names = node.specifiers.map(pair);
    const options = node.source.value.endsWith(".json") ? { with: { type: "json" } } : {};
    this.imports.push({ from: node.source.value, options, names });
    this.names.push(...node.specifiers.map((/** @type {Syntax} */ item) => item.local.name));
    this.erase(node.start, node.end);
  }

  body() {
    let [text, at] = ["", 0];
    for (const [start, end, replacement] of this.edits) {
      text += this.source.slice(at, start) + replacement;
      at = end;
    }
    return text + this.source.slice(at);
  }

  /** The function declarations alone, which as a script of their own become globals. */
  hoisted() {
    let [text, at] = ["", 0];
    for (const { start, end } of this.functions) {
      text += blank(this.source.slice(at, start)) + this.source.slice(start, end);
      at = end;
    }
    return text;
  }
}

/** A script has none, so a global of the same length stands in. @param {string} source */
function withoutImportMeta(source) {
  if (!source.includes("import.meta")) return source;
  /** @type {{ type: { keyword?: string }, start: number }[]} */
  const tokens = [];
  acorn.parse(source, { ...PARSING, onToken: tokens });
  const starts = tokens
    .filter((token) => token.type.keyword === "import")
    .map((token) => token.start);
  return source.replaceAll("import.meta", (text, at) =>
    starts.includes(at) ? "_importMeta" : text,
  );
}

/**
 * The script's value is a promise of that of the cell's last expression. It needs the globals
 * `_keep` and `_importMeta`.
 * @param {string} source
 */
function rewrite(source) {
  const plain = withoutImportMeta(source.replace(/^#!/, "//"));
  /** @type {Syntax[]} */
  const statements = acorn.parse(plain, PARSING).body;
  const cell = new Rewrite(plain);
  for (const node of statements) cell.statement(node, node === statements[statements.length - 1]);
  const strict = statements[0]?.directive === "use strict" ? '"use strict";' : "";
  const functions = cell.functions.length > 0 ? `${strict}\n${cell.hoisted()}\n` : "";
  const { names, imports } = cell;
  // Both start on a line of their own, which the caller leaves out of the count.
  return { names, imports, script: `(async () => {\n${cell.body()}\n})()`, functions };
}

module.exports = { rewrite };
