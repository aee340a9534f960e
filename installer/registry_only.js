// Preloaded into npm. A dependency on a URL, a repository or a path fails before it is fetched.
"use strict";

const fromNpm = require("node:module").createRequire("/usr/share/nodejs/npm/package.json");
const parse = fromNpm("npm-package-arg");
const pacote = fromNpm("pacote");
const { manifest } = pacote;

pacote.manifest = async (wanted, options) => {
  const spec = parse(wanted);
  if (!(spec.subSpec ?? spec).registry) throw new Error(`${spec.raw} is not in the registry`);
  return manifest(wanted, options);
};
