#!/bin/bash
# Turns a recipe into a guest image. src/image/builder.cpp runs this as the root of new namespaces.
#
#   build.sh WORK RELEASE [KEY=VALUE]...
#
# The keys are package, pip, wheel, npm, setup and javascript.
#
# It works in the folder WORK, and writes to four files in WORK/out: root (EROFS), kernel, modules
# (a cpio archive for the initramfs) and inventory. If there is a WORK/toolbox.sh, that adds more. A
# line of output that starts with "::" is progress for the user.
set -euo pipefail
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8
# These would reach the packages' install scripts, and decide what gets byte-compiled.
unset "${!PYTHON@}" "${!XDG_DATA@}" TMPDIR

work=$1 release=$2
shift 2
tree=$work/tree out=$work/out
packages=(bash passwd) pip=() wheels=() npm=() setup=() javascript=node
for item; do
  case $item in
    package=*) packages+=("${item#*=}") ;;
    pip=*) pip+=("${item#*=}") ;;
    wheel=*) wheels+=("${item#*=}") ;;
    npm=*) npm+=("${item#*=}") ;;
    setup=*) setup+=("${item#*=}") ;;
    javascript=*) javascript=${item#*=} ;;
  esac
done

# Install scripts expect /proc and a few devices. The mounts end with the command.
in_tree() {
  # shellcheck disable=SC2016
  local lend='for path in proc dev/null dev/zero dev/random dev/urandom; do
    [ -e "$0/$path" ] || touch "$0/$path"; mount --rbind "/$path" "$0/$path"; done; exec "$@"'
  local prefix=(unshare --mount sh -c "$lend" "$tree")
  unshare --mount true 2> /dev/null || prefix=()
  "${prefix[@]}" chroot "$tree" env -i HOME=/root LANG=C.UTF-8 PATH="/usr/local/bin:$PATH" "$@"
}

install_debian() {
  echo "::installing Debian $release"
  apt-config dump | { grep -Ei '^Acquire::(https?::Proxy|Check-)' || true; } > "$work/apt.conf"
  # Installing the kernel would pull in an initramfs generator, so it is only downloaded, and so is
  # the program that unpacks it in some releases.
  # shellcheck disable=SC2016
  local fetch_kernel='cd "$1/.." && export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG &&
    apt-get download lz4 $(apt-cache depends "linux-image-cloud-$(dpkg --print-architecture)" |
      sed -n "s/^ *Depends: \(linux-image-\)/\1/p")'
  # The manuals are left out, but Java's install script fails without their folder.
  # shellcheck disable=SC2016
  TMPDIR=$work mmdebstrap --mode=root --variant=apt --format=directory \
    --include="${packages[*]}" --aptopt="$work/apt.conf" --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/'{man,info,locale,doc}'/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --essential-hook='mkdir -p "$1/usr/share/man/man1"' \
    --customize-hook="$fetch_kernel" "$release" "$tree"
  in_tree useradd --uid 1000 --user-group --shell /bin/bash --home-dir /home/user user
  in_tree install -d -o user -g user /home/user
}

# This runs the image's own Python and C library outside the chroot: it picks the wheels that fit
# the image, yet follows this user's pip settings, none of which enter the image.
download_wheels() {
  local libraries loader
  libraries=$tree/usr/lib/$(uname -m)-linux-gnu
  loader=("$libraries"/ld-linux-*.so.?)
  "${loader[0]}" --library-path "$libraries" "$tree/usr/bin/python3" -I -m pip \
    download --no-cache-dir --only-binary=:all: "$@"
}

install_wheels() {
  ((${#pip[@]})) || return 0
  echo "::installing ${pip[*]} with pip"
  download_wheels --dest "$tree/tmp/wheels" -- "${pip[@]}"
  in_tree pip install --no-cache-dir --break-system-packages --no-index --find-links /tmp/wheels \
    -- "${pip[@]}"
}

# With the network off, pip and uv install from this folder. See runners/package_settings.
keep_wheels() {
  mkdir -p "$tree/usr/share/python-wheels"
  ((${#wheels[@]} == 0)) || download_wheels --dest "$tree/usr/share/python-wheels" -- "${wheels[@]}"
}

# Node.js cannot run outside its tree, so this user's npm settings visit /tmp, which is emptied.
run_npm() {
  local settings=${NPM_CONFIG_USERCONFIG:-${npm_config_userconfig:-$HOME/.npmrc}} variables ca
  cat "$settings" > "$tree/tmp/npmrc" 2> /dev/null || :
  ca=${NPM_CONFIG_CAFILE:-${npm_config_cafile:-$(sed -n 's/^cafile *= *//p' "$tree/tmp/npmrc" | tr -d '\r"')}}
  cat "$ca" "${NODE_EXTRA_CA_CERTS:-}" /etc/ssl/certs/ca-certificates.crt > "$tree/tmp/ca.pem" 2> /dev/null || :
  cp /etc/hosts "$tree/etc/hosts"
  mapfile -d '' variables < <(env -0 | grep -zEi '^(npm_[a-z_]+|https?_proxy|no_proxy)=' || :)
  in_tree "${variables[@]}" npm --userconfig=/tmp/npmrc --cafile=/tmp/ca.pem --cache=/tmp/npm \
    --no-audit --no-fund --no-update-notifier "$@"
}

# Node.js looks in /node_modules from anywhere, for `import` as well as for `require`.
install_modules() {
  ((${#npm[@]})) || return 0
  echo "::installing ${npm[*]} with npm"
  run_npm install --prefix=/opt/npm --no-package-lock -- "${npm[@]}"
  ln -s opt/npm/node_modules "$tree/node_modules"
  in_tree find /opt/npm/node_modules -path '/opt/npm/node_modules/.bin/*' -exec ln -sft /usr/local/bin {} +
}

run_setup() {
  ((${#setup[@]})) || return 0
  echo "::running the recipe's set-up commands"
  for command in "${setup[@]}"; do
    echo "+ $command"
    in_tree bash -ec "$command"
  done
}

# Lets git commit, and npm install commands, with no set-up. A recipe's own settings stay.
configure_tools() {
  local npmrc=$tree/usr/share/nodejs/npm/npmrc path
  # shellcheck disable=SC2016
  [[ ! -e $npmrc ]] || sed -i 's|^prefix=.*|prefix=${HOME}/.local|' "$npmrc"
  [[ -e $tree/etc/gitconfig ]] ||
    printf '[user]\nname = user\nemail = user@cloche\n[init]\ndefaultBranch = master\n[safe]\ndirectory = *\n' > "$tree/etc/gitconfig"
  # A login shell starts no other program, each of which would double its time on gVisor.
  # shellcheck disable=SC2016
  sed -i 's|\$(id -u)|${EUID:-&}|; s|\$(run-parts --list .* /etc/profile.d)|/etc/profile.d/*.sh|' "$tree/etc/profile"
  # Debian's /etc/profile would give a login shell a PATH without the installed programs.
  # shellcheck disable=SC2016
  echo 'PATH=$HOME/.local/bin:/opt/packages/pypi/bin:/opt/packages/npm/bin:$PATH' > "$tree/etc/profile.d/cloche.sh"
  # The guest agent changes the files behind these links to suit the network.
  mkdir -p "$tree/etc/uv"
  for path in pip.conf npmrc uv/uv.toml apt/apt.conf.d/apt.conf; do
    [[ -e $tree/etc/$path ]] || ln -s "/run/cloche/package_settings/${path##*/}" "$tree/etc/$path"
  done
}

# What the agent expects of an image. installer/container.py gives the same to an imported one.
furnish() {
  mkdir -p "$tree"/{etc/cloche,mnt/data,opt/packages/{pypi,npm},usr/lib/python3/dist-packages,workspace}
  ln -s /opt/packages/npm/node_modules "$tree/home/node_modules"
  ln -s /opt/packages/pypi/packages.pth "$tree/usr/lib/python3/dist-packages"
  echo "$javascript" > "$tree/etc/cloche/javascript"
}

forget_host() {
  rm -f "$tree"/etc/{resolv.conf,apt/apt.conf.d/99mmdebstrap}
  find "$tree"/{tmp,var/tmp,run,dev} -mindepth 1 -delete
  find "$tree/var/log" ! -type d -delete
  echo cloche > "$tree/etc/hostname"
  printf '127.0.0.1 localhost cloche\n::1 localhost ip6-localhost\n' > "$tree/etc/hosts"
  echo 'nameserver 127.0.0.1' > "$tree/etc/resolv.conf"
}

# A line for each package: its kind, name and version. installer/inventory.py has the same rules.
# shellcheck disable=SC2016
take_inventory() {
  local manifest
  dpkg-deb -W --showformat='kernel ${Package} ${Version}\n' "$work"/linux-image-*.deb
  in_tree dpkg-query -W -f '${db:Status-Status} ${Package} ${Version}\n' | sed -n 's/^installed /deb /p'
  find "$tree" -name '*-info' -printf '%P\n' |
    sed -nE 's,.*/(site|dist)-packages/([^/-]+)-([^/-]+)[^/]*\.(dist|egg)-info$,pypi \2 \3,p'
  find "$tree" -type f -regextype egrep -regex '.*/node_modules/(@[^/]+/)?[^/]+/package\.json' -printf '%P\n' |
    while IFS= read -r manifest; do
      manifest=${manifest%/*}
      sed -nE 's/.*"version": *"([0-9][^" ]*)".*/\1/p; T; q' "$tree/$manifest/package.json" |
        xargs -r echo npm "${manifest##*node_modules/}"
    done
}

# Prints the little-endian number at offset $2 of file $1, $3 bytes wide.
number_at() {
  od -An -j "$2" -N "$3" -t "u$3" "$1" | tr -d ' '
}

# Decompresses file $1, whichever of the kernel's formats it has.
decompress() {
  case $(number_at "$1" 0 2) in
    $((0xb528))) zstd -dc "$1" ;;
    $((0x37fd))) xz -dc "$1" ;;
    $((0x8b1f))) gzip -dc < "$1" ;;
    $((0x2102))) in_tree /tmp/lz4/usr/bin/lz4 -dc < "$1" ;;
    *) cat "$1" ;;
  esac
}

# A VMM loads a plain kernel much faster than the guest can unpack a compressed one.
unpack_kernel() {
  local image=$1 start=0 size
  size=$(stat -c %s "$image")
  if (($(number_at "$image" $((0x202)) 4) == 0x53726448)); then # "HdrS": an x86 bzImage
    start=$((($(number_at "$image" $((0x1f1)) 1) + 1) * 512 + $(number_at "$image" $((0x248)) 4)))
    size=$(($(number_at "$image" $((0x24c)) 4) - 4))
  elif (($(number_at "$image" 4 4) == 0x676d697a)); then # "zimg": an EFI zboot image
    start=$(number_at "$image" 8 4) size=$(number_at "$image" 12 4)
  fi
  dd status=none if="$image" of="$work/payload" bs=1M iflag=skip_bytes,count_bytes skip="$start" count="$size"
  decompress "$work/payload" > "$out/kernel"
}

# Modules are numbered in the order in which the agent must load them.
pack_modules() {
  local root=$1 version count=10
  [[ -e $root/lib ]] || ln -s usr/lib "$root/lib"
  version=$(ls "$root/lib/modules")
  depmod -b "$root" "$version"
  mkdir "$work/modules"
  modprobe -C /dev/null -d "$root" -S "$version" --show-depends -a \
    virtio_{mmio,blk,console,balloon} erofs ext4 loop overlay zram vmw_vsock_virtio_transport |
    sed -n 's/^insmod \(.*[^ ]\) *$/\1/p' | awk '!seen[$0]++' |
    while IFS= read -r module; do
      count=$((count + 1))
      decompress "$module" > "$work/modules/$count-$(basename "${module%.ko*}").ko"
    done
  (cd "$work" && find modules | cpio --quiet -o -H newc -R 0:0) > "$out/modules"
}

(
  # mmdebstrap hands a new descriptor to dash, which takes only those below 10.
  for fd in {3..20}; do exec {fd}>&-; done
  install_debian
  install_wheels
  keep_wheels
  install_modules
  run_setup
)
# shellcheck source=/dev/null
[[ ! -e $work/toolbox.sh ]] || source "$work/toolbox.sh"
echo "::packing the kernel and the root file system"
dpkg-deb -x "$work"/lz4_*.deb "$tree/tmp/lz4"
dpkg-deb -x "$work"/linux-image-*.deb "$work/kernel"
unpack_kernel "$work"/kernel/boot/vmlinuz-*
pack_modules "$work/kernel"
furnish
configure_tools
take_inventory | sort -u > "$out/inventory"
forget_host
# gVisor can map only files that are in whole blocks. src/image/erofs.h says how the UUID tells that.
mkfs.erofs --quiet -x -1 -E noinline_data -U c10c4e00-b10c-4000-8000-000000000001 "$out/root" "$tree"
