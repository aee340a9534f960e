#!/bin/bash
# Turns a recipe into a guest image. src/image/builder.cpp runs this as the root of new namespaces.
#
#   build.sh WORK ROOT KERNEL MODULES RELEASE [package=NAME | pip=REQUIREMENT | setup=COMMAND]...
#
# It works in the folder WORK, and writes three files: ROOT (EROFS), KERNEL, and MODULES (a cpio
# archive for the initramfs). A line of output that starts with "::" is progress for the user.
set -euo pipefail
umask 022
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8
# These would reach the packages' install scripts, and decide what gets byte-compiled.
unset "${!PYTHON@}" "${!XDG_DATA@}" TMPDIR

work=$1 root_out=$2 kernel_out=$3 modules_out=$4 release=$5
shift 5
tree=$work/tree
packages=(bash passwd) pip=() setup=()
for item; do
  case $item in
    package=*) packages+=("${item#*=}") ;;
    pip=*) pip+=("${item#*=}") ;;
    setup=*) setup+=("${item#*=}") ;;
  esac
done

in_tree() {
  chroot "$tree" env -i HOME=/root LANG=C.UTF-8 PATH="/usr/local/bin:$PATH" "$@"
}

install_debian() {
  echo "::installing Debian $release"
  apt-config dump | { grep -Ei '^Acquire::(https?::Proxy|Check-)' || true; } > "$work/apt.conf"
  # Installing the kernel would pull in an initramfs generator, so it is only downloaded.
  # shellcheck disable=SC2016
  local fetch_kernel='cd "$1/.." && export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG &&
    apt-get download $(apt-cache depends "linux-image-cloud-$(dpkg --print-architecture)" |
      sed -n "s/^ *Depends: \(linux-image-\)/\1/p")'
  TMPDIR=$work mmdebstrap --mode=root --variant=apt --format=directory \
    --include="${packages[*]}" --aptopt="$work/apt.conf" --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/'{man,info,locale,doc}'/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --customize-hook="$fetch_kernel" "$release" "$tree"
  in_tree useradd --uid 1000 --user-group --shell /bin/bash --home-dir /home/user user
  in_tree install -d -o user -g user /home/user
}

# The download runs the image's own Python and C library outside the chroot: it picks the wheels
# that fit the image, yet follows this user's pip settings, none of which enter the image.
install_wheels() {
  ((${#pip[@]})) || return 0
  echo "::installing ${pip[*]} with pip"
  local libraries loader
  libraries=$tree/usr/lib/$(uname -m)-linux-gnu
  loader=("$libraries"/ld-linux-*.so.?)
  "${loader[0]}" --library-path "$libraries" "$tree/usr/bin/python3" -I -m pip \
    download --no-cache-dir --only-binary=:all: --dest "$tree/tmp/wheels" -- "${pip[@]}"
  in_tree pip install --no-cache-dir --break-system-packages --no-index --find-links /tmp/wheels \
    -- "${pip[@]}"
}

run_setup() {
  ((${#setup[@]})) || return 0
  echo "::running the recipe's set-up commands"
  for command in "${setup[@]}"; do
    echo "+ $command"
    in_tree bash -ec "$command"
  done
}

forget_host() {
  rm -f "$tree"/etc/{resolv.conf,apt/apt.conf.d/99mmdebstrap}
  find "$tree"/{tmp,var/tmp,var/log,run,dev} -mindepth 1 -delete
  echo cloche > "$tree/etc/hostname"
  printf '127.0.0.1 localhost cloche\n::1 localhost ip6-localhost\n' > "$tree/etc/hosts"
  touch "$tree/etc/resolv.conf"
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
  decompress "$work/payload" > "$kernel_out"
}

# Modules are numbered in the order in which the agent must load them.
pack_modules() {
  local root=$1 version count=10
  [[ -e $root/lib ]] || ln -s usr/lib "$root/lib"
  version=$(ls "$root/lib/modules")
  depmod -b "$root" "$version"
  mkdir "$work/modules"
  modprobe -C /dev/null -d "$root" -S "$version" --show-depends -a \
    virtio_mmio virtio_blk virtio_console erofs ext4 |
    sed -n 's/^insmod \(.*[^ ]\) *$/\1/p' | awk '!seen[$0]++' |
    while IFS= read -r module; do
      count=$((count + 1))
      decompress "$module" > "$work/modules/$count-$(basename "${module%.ko*}").ko"
    done
  (cd "$work" && find modules | cpio --quiet -o -H newc -R 0:0) > "$modules_out"
}

(
  # mmdebstrap hands a new descriptor to dash, which takes only those below 10.
  for fd in {3..10}; do exec {fd}>&-; done
  install_debian
  install_wheels
  run_setup
)
forget_host
echo "::packing the kernel and the root file system"
dpkg-deb -x "$work"/linux-image-*.deb "$work/kernel"
unpack_kernel "$work"/kernel/boot/vmlinuz-*
pack_modules "$work/kernel"
mkfs.erofs --quiet -x -1 "$root_out" "$tree"
