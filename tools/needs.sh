# Part of ./dev: installs what its commands need, unless that is there already.
# shellcheck shell=bash
: "${root:?}" "${build:?}"

# apt_install NAMES ARGUMENT...: `NAMES` tells the user what the arguments bring.
apt_install() {
  local as_root=()
  say "installing $1"
  if ((EUID != 0)); then
    as_root=(sudo)
    if ! command -v sudo > /dev/null; then
      say "there is no sudo here; as root, run: apt-get install ${*:2}"
      return 1
    fi
  fi
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120)
  "${apt[@]}" -qq update < /dev/null >&2 || say "apt could not update every list; trying anyway"
  quietly "${apt[@]}" -y --no-install-recommends install "${@:2}"
}

install_packages() {
  if ! command -v dpkg-query > /dev/null; then
    say "this is not Debian, so make sure yourself that you have the likes of: $*"
    return
  fi
  local missing=() package
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} == 0)) || apt_install "${missing[*]}" "${missing[@]}"
}

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1 < /dev/null) || { echo "$output" >&2 && return 1; }
}

need_basics() {
  local boost=(libboost-dev libboost-json-dev) qemu=qemu-system-x86
  grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release && boost=(libboost{,-json}1.81-dev)
  [[ $(uname -m) == aarch64 ]] && qemu='qemu-system-arm'
  install_packages g++ cmake ninja-build ccache "${boost[@]}" libcli11-dev libtomlplusplus-dev \
    libssl-dev libseccomp-dev zlib1g-dev libidn2-dev "$qemu" bubblewrap e2fsprogs curl skopeo \
    mmdebstrap debian-archive-keyring ca-certificates erofs-utils uidmap kmod cpio zstd xz-utils "$@"
}

need_test_tools() {
  need_basics libgtest-dev libgmock-dev librapidcheck-dev python3 python3-venv curl git openssl \
    iproute2 buildah docker-registry busybox-static "$@"
}

# download_packages FOLDER RELEASE PACKAGE...: from the mirror that apt uses, whose own sources stay
# as they are. A package that only stands for the newest kernel brings that.
download_packages() {
  local folder=$1 release=$2 mirror
  shift 2
  rm -rf "$folder" && mkdir -p "$folder"/lists/partial
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
    awk -v own="${release%-backports}" '$2 == own && !seen++ { print $1 }')
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main" > "$folder/list"
  local own=(-o "Dir::Etc::sourcelist=$folder/list" -o Dir::Etc::sourceparts=-
    -o "Dir::State::lists=$folder/lists" -o "Dir::Cache=$folder")
  quietly apt-get "${own[@]}" update || return
  local kernels
  mapfile -t kernels < <(apt-cache "${own[@]}" depends "$@" | sed -n 's/^ *Depends: \(linux-image-\)/\1/p')
  (cd "$folder" && quietly apt-get "${own[@]}" -t "$release" download "$@" "${kernels[@]}")
}

# unpack_packages FOLDER RELEASE PACKAGE...: installs nothing.
unpack_packages() {
  local folder=$1 package
  [[ -e $folder/unpacked ]] && return
  say "unpacking ${*:3} in ${folder#"$root/"}"
  rm -rf "$folder" && download_packages "$folder/apt" "${@:2}"
  for package in "$folder"/apt/*.deb; do dpkg-deb -x "$package" "$folder"; done
  rm -rf "$folder/apt" && touch "$folder/unpacked"
}

# Ubuntu 24.04 gives user namespaces only to programs that a profile names. That is better known
# before minutes of compiling. src/jail/apparmor.cpp gives the same command.
need_apparmor_profile() {
  local name
  name=cloche-$(printf %s "$build/cloche" | sha256sum | cut -c1-8)
  ((EUID != 0)) && [[ ! -e /etc/apparmor.d/$name ]] || return 0
  grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns || return 0
  if [[ $build == *[^[:alnum:]/._+-]* ]]; then
    say "AppArmor restricts user namespaces here; clone to a path of plain letters, which a profile can name"
  else
    say "AppArmor restricts user namespaces here, which Cloche needs. Allow them for this build, and try again:"
    echo "  echo 'abi <abi/4.0>, profile $name $build/cloche flags=(unconfined) { userns, }' |" \
      "sudo tee /etc/apparmor.d/$name | sudo apparmor_parser -r" >&2
  fi
  return 1
}

debian_release() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# One of July 2024 or later. A build from source names no year.
has_runsc() {
  local banner
  banner=$("${CLOCHE_RUNSC:-runsc}" --version 2> /dev/null) && [[ ! $banner =~ version[^$'\n']*[^0-9]20(1|2[0-3]|240[1-6]) ]]
}

# Debian 12's own is too old, so there it comes from backports.
need_runsc() {
  has_runsc && return
  if [[ $(debian_release) == bookworm ]]; then
    download_packages "$build/runsc" bookworm-backports runsc &&
      apt_install "runsc, from backports" "$build"/runsc/runsc_*.deb
  else
    install_packages runsc
  fi
  has_runsc || { say "there is no runsc of July 2024 or later; see docs/isolation.md" && return 1; }
}

# Cloche can do without it, and says so itself. So a failure is not repeated at each run.
want_runsc() {
  [[ -e $build/no-runsc ]] || need_runsc || { mkdir -p "$build" && touch "$build/no-runsc"; }
}

need_rig() {
  unpack_packages "$build/rig" "$(debian_release)" linux-image-amd64 busybox-static
  [[ -e $build/rig/lib ]] || ln -s usr/lib "$build/rig/lib"
  [[ -e $build/rig/bin ]] || ln -s usr/bin "$build/rig/bin"
}

# need_environment NAME REQUIREMENT...: a virtual environment at build/NAME. That is a link to the
# user's cache, so that a new checkout need not install it again.
need_environment() {
  local name=$1 folder
  shift
  folder=${XDG_CACHE_HOME:-$HOME/.cache}/cloche-dev/$name-$(echo "$*" | sha256sum | cut -c1-12)
  if [[ ! -e $folder/installed ]]; then
    say "installing Python packages in $folder"
    /usr/bin/python3 -m venv --clear "$folder"
    quietly "$folder/bin/pip" install --no-compile "$@"
    touch "$folder/installed"
  fi
  [[ $(readlink "$build/$name") == "$folder" ]] && return
  mkdir -p "$build" && rm -rf "${build:?}/$name" && ln -s "$folder" "$build/$name"
}

need_python_tools() {
  local requirements
  mapfile -t requirements < "$root/tests/requirements.txt"
  need_environment venv "${requirements[@]}"
}

# need_node_packages NAME MANIFEST: installs what a package.json names, in build/NAME.
need_node_packages() {
  local folder=$build/$1 manifest=$2
  command -v npm > /dev/null || install_packages nodejs npm
  cmp -s "$manifest" "$folder/installed" && return
  say "installing JavaScript packages in build/$1"
  mkdir -p "$folder"
  cp "$manifest" "$folder"
  quietly npm install --prefix "$folder" --no-audit --no-fund --ignore-scripts
  cp "$manifest" "$folder/installed"
}

need_lint_tools() {
  need_test_tools clang-format-19 clang-tidy-19 shellcheck
  need_python_tools
  need_node_packages node "$root/runners/node/package.json"
}
