#!/usr/bin/env bash
# Unpacks this Debian release's Python for arm64 into the folder $1. Installs nothing.
set -euo pipefail
mkdir -p "$1"/apt/{lists,archives}/partial
root=$(realpath "$1")
touch "$root/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt")

"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
for package in "$root"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$root"
done
rm -r "$root/apt"
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
