# Part of ./dev: formats, lints and types.
# shellcheck shell=bash
: "${root:?}" "${build:?}"

# Each folder may include its own headers, and those of the folders that are listed for it.
check_includes() {
  local folder below status=0
  local low='base io wire jail http net api' middle='store image config backend packages sandbox'
  while IFS=: read -r folder below; do
    ! grep -rnP "#include \"(?!(${below// /|}|$folder)/)" "src/$folder" || status=1
  done <<END
base:base
io:base
wire:base io
jail:base io
http:base io
guest:base wire
net:base io wire http
api:base io wire jail net
judge:base io wire jail net api
store:base io jail
image:$low store
config:$low store image
backend:$low store image config
packages:$low store image config backend
sandbox:$low $middle
scheduler:$low $middle
session:$low $middle scheduler
server:$low $middle scheduler session judge
server/core:$low $middle scheduler session judge
server/v1:$low $middle scheduler session judge server/core
server/e2b:$low $middle scheduler session judge server/core
server/sandbox_fusion:$low $middle scheduler session judge server/core
cli:$low $middle scheduler session judge server
END
  ((status == 0)) || say "those includes point the wrong way; see CONTRIBUTING.md"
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
  # src/io/task.h gives the reason.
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
