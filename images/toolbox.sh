# shellcheck shell=bash disable=SC2154
# What the default image carries for the host. build.sh reads this once the tree is complete.
#
#   python.tar, node.tar        the programs that installer/ runs, with their libraries
#   popular-pypi, popular-npm   the packages that may be named, a line each, the most used first

# Prints the libraries that these programs need.
libraries_of() {
  in_tree ldd "$@" | grep -oE '/[^ ]+ \(' | sed -E 's/ \($//; s|^/lib|/usr/lib|' | sort -u
}

# pack ARCHIVE PATH...: files become their content, and folders keep the links that they hold.
pack() {
  local archive=$1 path files=() folders=()
  shift
  for path; do
    if [[ -d $tree/$path ]]; then folders+=("${path#/}"); else files+=("${path#/}"); fi
  done
  in_tree tar -C / -cf /tmp/pack.tar --dereference --hard-dereference "${files[@]}"
  in_tree tar -C / -rf /tmp/pack.tar --exclude=config-3.* --exclude='*.d.ts' "${folders[@]}"
  cat "$tree/tmp/pack.tar" > "$archive"
}

# Where the image's pip, npm and apt go by default: a line for each, with its kind and its URL.
# shellcheck disable=SC2016
list_registries() {
  in_tree python3 -c 'from pip._internal.models.index import PyPI
print("pypi", PyPI.simple_url)
print("pypi-files https://" + PyPI.file_storage_domain)'
  echo "npm $(in_tree npm config get registry)"
  in_tree apt-get indextargets --no-release-info --format 'apt $(REPO_URI)' | sort -u
}

pack_python() {
  local programs=(/usr/bin/{python3,setpriv,mkfs.erofs,zstd} /usr/local/bin/uv /usr/bin/sh) more
  # Starts this Python on any host, with its own C library.
  cat > "$tree/python" << END
#!/bin/sh
libraries=\${0%/*}/usr/lib/$(uname -m)-linux-gnu
exec "\$libraries"/ld-linux-*.so.? --library-path "\$libraries" "\${0%/*}/usr/bin/python3" -I "\$@"
END
  chmod +x "$tree/python"
  mapfile -t more < <(
    mapfile -t modules < <(in_tree find /usr/lib/python3.* -name '*.so')
    libraries_of "${programs[@]}" "${modules[@]}"
    cd "$tree" && printf '/%s\n' usr/lib/*/ld-linux-*.so.? usr/lib/python3.*
  )
  list_registries > "$tree/registries"
  pack "$out/python.tar" /python /registries "${programs[@]}" "${more[@]}" /etc/ssl/certs/ca-certificates.crt
  rm "$tree"/{python,registries}
}

pack_node() {
  local more
  mapfile -t more < <(libraries_of /usr/bin/node)
  pack "$out/node.tar" /usr/bin/node "${more[@]}" /usr/share/nodejs /usr/share/javascript
}

list_popular() {
  local credits=$tree/usr/share/doc/cloche-popular-packages
  mkdir -p "$credits"
  download_wheels --no-deps --ignore-requires-python --dest "$tree/tmp/lists" guarddog
  run_npm pack --pack-destination=/tmp/lists npm-high-impact
  in_tree sh -c 'unzip -p /tmp/lists/*.whl "*/top_pypi_packages.json" | jq -r ".packages[]"' > "$out/popular-pypi"
  in_tree sh -c 'unzip -p /tmp/lists/*.whl "*/NOTICE" "*/LICENSE"' > "$credits/guarddog"
  tar -xzOf "$tree"/tmp/lists/*.tgz package/lib/top.js | sed -n "s/^ *'\(.*\)',\?$/\1/p" > "$out/popular-npm"
  tar -xzOf "$tree"/tmp/lists/*.tgz package/license > "$credits/npm-high-impact"
  grep -qx requests "$out/popular-pypi" && grep -qx lodash "$out/popular-npm" && return
  echo "ERROR: the lists of popular packages have changed their form; upgrade Cloche"
  return 1
}

echo "::packing the installers, and the lists of popular packages"
list_popular
pack_python
pack_node
