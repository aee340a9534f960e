# Part of ./dev: formats, lints and types.
# shellcheck shell=bash
: "${root:?}" "${build:?}"

# Each layer may include its own headers, and those of the layers that are listed for it.
check_includes() {
  local layer below status=0
  while IFS=: read -r layer below; do
    ! grep -rnP "#include \"(?!(${below// /|}|$layer)/)" "src/$layer" || status=1
  done <<'END'
base:base
wire:base
jail:base
http:base
guest:base wire
net:base wire
image:base wire jail
backend:base wire jail image
engine:base wire jail image backend net
server:base wire jail image backend net engine http
cli:base wire jail image backend net engine http server
END
  ((status == 0)) || say "those includes point the wrong way; see docs/architecture.md"
  return "$status"
}

sources() { git ls-files -z --cached --others --exclude-standard -- "$@" | xargs -0 -r ls -d 2> /dev/null || :; }

lint() {
  local cpp shell
  mapfile -t cpp < <(sources '*.cpp' '*.h')
  mapfile -t shell < <(sources '*.sh' dev .ci/run)
  clang-format-19 --dry-run --Werror "${cpp[@]}"
  check_includes
  shellcheck -x "${shell[@]}"
  "$build/venv/bin/ruff" format --check
  "$build/venv/bin/ruff" check
  # Nearly all of its cache is about the environment's packages.
  "$build/venv/bin/mypy" --cache-dir "$build/venv/mypy"
  "$build/venv/bin/mypy" --cache-dir "$build/venv/mypy" --python-version 3.13 installer
  "$build/node/node_modules/.bin/biome" check runners/node installer
  "$build/node/node_modules/.bin/tsc" -p runners/node/jsconfig.json
  # src/base/async.h gives the reason.
  if grep -nE '\b(if|while|switch) \([^)]*co_await|co_await \(' "${cpp[@]}"; then
    say "GCC 12 miscompiles co_await in a condition or on one; name the value first"
    return 1
  fi
  # That build compiles each layer as one file, so the libraries' headers are read far less often.
  configure sanitize "$build/sanitize" ON
  ninja -C "$build/sanitize" build.ninja > /dev/null
  say "running clang-tidy"
  "$build/venv/bin/python" tools/tidy.py "$build/sanitize"
}

format() {
  sources '*.cpp' '*.h' | xargs clang-format-19 -i
  "$build/venv/bin/ruff" format
  "$build/node/node_modules/.bin/biome" format --write runners/node installer
}
