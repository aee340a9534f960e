// Preloaded into npm. A dependency on a URL, a repository or a path fails before it is fetched.

const fromNpm = require("node:module").createRequire("/usr/share/nodejs/npm/package.json");
const parse = fromNpm("npm-package-arg");
const pacote = fromNpm("pacote");
const { extract, manifest } = pacote;
const tarballs = new Set(); // Those that the registry itself has named.

/** @param {string} wanted */
function check(wanted) {
  const spec = parse(wanted);
  if (!(spec.subSpec ?? spec).registry) throw new Error(`${spec.raw} is not in the registry`);
}

/** @param {string} wanted @param {object} options */
pacote.manifest = async (wanted, options) => {
  check(wanted);
  const found = await manifest(wanted, options);
  tarballs.add(found._resolved);
  return found;
};

/**
 * What a package's own shrinkwrap lists comes here without a manifest.
 * @param {string} wanted @param {string} folder @param {object} options
 */
pacote.extract = async (wanted, folder, options) => {
  if (!tarballs.has(parse(wanted).rawSpec)) check(wanted);
  return extract(wanted, folder, options);
};
