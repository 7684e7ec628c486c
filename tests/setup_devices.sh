#!/usr/bin/env bash
# Installs the real parts that the device tests run against. Needs Debian and root; tests skip what is missing.
#   .venv-py38   Python 3.8 with ONNX Runtime 1.16, as on a Jetson Xavier NX
#   .venv-arm64  Debian's arm64 Python with the aarch64 ONNX Runtime, run by qemu-user
#   .venv-tools  sshd, adb and adbd, unpacked and not installed, so that no service starts
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
. /etc/os-release

# unpack FOLDER ARCHITECTURE SUITE INSTALLED PACKAGE...: the packages, and whatever they need beyond the dpkg
# status file INSTALLED. apt gets a private state folder, so the system's own lists stay as they are.
unpack() {
    local folder=$1 architecture=$2 suite=$3 installed=$4 state=$scratch/$1
    shift 4
    mkdir -p "$state"/{lists/partial,archives/partial} "$folder"
    local mirror
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $VERSION_CODENAME" 'Origin: Debian' | sed -n 1p)
    printf "deb $mirror %s main\n" "$VERSION_CODENAME" "$suite" | sort -u >"$state/sources.list"
    local options=(-qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=- -o APT::Sandbox::User=root
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$installed" -o "Dir::Cache=$state")
    apt-get "${options[@]}" update &&
        apt-get "${options[@]}" -t "$suite" install -y --download-only --no-install-recommends "$@" &&
        for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$folder"; done
}

python38() {
    local found
    for found in python3.8 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.8.*/bin/python; do
        if "$found" -c '' 2>/dev/null; then
            "$found" -m venv .venv-py38
            return
        fi
    done
    "$(command -v micromamba || command -v conda)" create -q -y -p "$PWD/.venv-py38" -c conda-forge python=3.8 pip
}

apt-get -qq update
DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends qemu-user openssh-client iproute2 gcc libc6-dev >/dev/null

if ! .venv-py38/bin/python -c 'import onnxruntime' 2>/dev/null; then
    python38
    .venv-py38/bin/python -m pip install -q 'onnxruntime==1.16.3' 'numpy<1.25'
fi

if [ ! -x .venv-arm64/python ]; then
    unpack .venv-arm64 arm64 "$VERSION_CODENAME" /dev/null python3 libstdc++6
    version=$(readlink .venv-arm64/usr/bin/python3)
    python3 -m pip install -q --no-compile --upgrade --target .venv-arm64/usr/lib/python3/dist-packages \
        --only-binary :all: --python-version "${version#python}" \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 onnxruntime
    cat >.venv-arm64/python <<'END'
#!/bin/sh
# QEMU_CPU=cortex-a72 is a Raspberry Pi 4; the default is a Raspberry Pi 5.
root=$(dirname "$(readlink -f "$0")")
export QEMU_CPU="${QEMU_CPU:-cortex-a76}" PYTHONHOME="$root/usr"
exec qemu-aarch64 -L "$root" -E "LD_LIBRARY_PATH=$root/lib/aarch64-linux-gnu:$root/usr/lib/aarch64-linux-gnu" \
    "$root/usr/bin/python3" "$@"
END
    chmod +x .venv-arm64/python
fi

# ONNX Runtime crashes on an x86 /proc/cpuinfo. qemu shows it this one; features still come from QEMU_CPU.
mkdir -p .venv-arm64/proc
printf 'processor : %d\nCPU implementer : 0x41\nCPU architecture: 8\nCPU variant : 0x0\nCPU part : 0xd08\nCPU revision : 0\n\n' \
    $(seq 0 $(($(nproc --all) - 1))) >.venv-arm64/proc/cpuinfo

native=$(dpkg --print-architecture)
if [ ! -x .venv-tools/usr/sbin/sshd ]; then
    unpack .venv-tools "$native" "$VERSION_CODENAME" /var/lib/dpkg/status --reinstall openssh-server
fi
id sshd >/dev/null 2>&1 || useradd --system --shell /usr/sbin/nologin sshd # sshd will not start without it
if [ -z "$(find .venv-tools -name adbd -type f)" ]; then
    suite=$VERSION_CODENAME
    apt-cache show adbd >/dev/null 2>&1 || suite=$VERSION_CODENAME-backports
    unpack .venv-tools "$native" "$suite" /var/lib/dpkg/status --reinstall adb adbd ||
        echo "adbd cannot be had here, so the adb tests will be skipped." >&2
fi

# The tests shut adbd in a network namespace. It would also listen on vsock, which no namespace contains.
gcc -shared -fPIC -x c -o .venv-tools/no_vsock.so - <<'END'
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int socket(int domain, int type, int protocol) {
    if (domain != AF_VSOCK) return syscall(SYS_socket, domain, type, protocol);
    errno = EAFNOSUPPORT;
    return -1;
}
END
