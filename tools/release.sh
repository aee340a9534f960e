# Part of ./dev: makes the wheel, and the server's container image.
# shellcheck shell=bash
: "${root:?}" "${build:?}"

# write_wheel FOLDER
write_wheel() {
  say "building the wheel"
  need_environment sdk h11
  quietly "$build/sdk/bin/pip" wheel --no-deps --wheel-dir "$1" "$root"
}

# The binary is linked to this host's libraries, so the system is the same release of Debian.
# make_server_system ARCHIVE
make_server_system() {
  local qemu=qemu-system-x86
  [[ $(uname -m) == aarch64 ]] && qemu='qemu-system-arm'
  # shellcheck disable=SC2016
  quietly mmdebstrap --variant=essential --format=tar \
    --include="$qemu passwd bubblewrap e2fsprogs erofs-utils curl zstd skopeo ca-certificates" \
    --dpkgopt='path-exclude=/usr/share/'{man,info,locale,doc}'/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --chrooted-customize-hook='useradd --uid 10001 --user-group --home-dir /var/lib/cloche cloche' \
    --customize-hook='cd "$1/etc" && rm -f apt/sources.list resolv.conf hostname' "$(debian_release)" "$1"
}

# write_server_image FOLDER: that folder has the guest image's files already. They are unpacked into
# the volume at the first start, so that saved sessions can share them by hard links.
write_server_image() (
  local folder=$1 arch work container
  arch=$(uname -m)
  say "building the server's container image"
  work=$(mktemp -d "$build/release-XXXXXX")
  local buildah=(buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)
  trap '"${buildah[@]}" rm --all > /dev/null; rm -rf "$work"' EXIT
  make_server_system "$work/system.tar"
  container=$("${buildah[@]}" from scratch)
  quietly "${buildah[@]}" add "$container" "$work/system.tar" /
  quietly "${buildah[@]}" copy "$container" "$build/cloche" "$(command -v "${CLOCHE_RUNSC:-runsc}")" /usr/local/bin/
  quietly "${buildah[@]}" copy "$container" "$root/packaging/entrypoint.sh" /
  quietly "${buildah[@]}" copy "$container" "$folder/cloche-$arch"-* /usr/share/cloche/
  "${buildah[@]}" config --entrypoint '["/entrypoint.sh"]' --cmd serve --port 8092 --volume /var/lib/cloche \
    --env PATH=/usr/local/bin:/usr/sbin:/usr/bin --env CLOCHE_LISTEN=0.0.0.0:8092 \
    --env CLOCHE_ASSET_URL=file:///usr/share/cloche --env CLOCHE_CACHE_DIR=/var/lib/cloche/cache \
    --env CLOCHE_DATA_DIR=/var/lib/cloche/data --env XDG_STATE_HOME=/var/lib \
    --env XDG_CONFIG_HOME=/etc "$container"
  # Podman and containerd load either format, but Docker's own store refuses an OCI archive.
  quietly "${buildah[@]}" commit "$container" "docker-archive:$folder/cloche-server-$arch.tar:localhost/cloche:latest"
)

# release FOLDER
release() {
  install_packages python3 python3-venv buildah
  need_runsc
  "$build/cloche" image export default "$1" --assets
  write_wheel "$1"
  write_server_image "$(readlink -f "$1")"
}
