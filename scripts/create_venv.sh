#!/usr/bin/env bash
# Creates .venv with the Python version in .python-version, replacing a .venv of another version.
# With --check, only exits with the status of whether .venv already has that version.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(tr -d '[:space:]' < .python-version)

has_required_version() {
    [[ $("$1" --version 2> /dev/null) == "Python $version."* ]]
}

find_interpreter() {
    local candidate
    # Every match on PATH is tried, because a pyenv or asdf shim exists even if its version is not installed.
    while IFS= read -r candidate; do
        has_required_version "$candidate" && echo "$candidate" && return
    done < <(type -ap "${PYTHON:-}" "python$version" python3 python)
    command -v uv > /dev/null && { uv python find --system "$version" 2> /dev/null || install_with_uv; }
}

install_with_uv() {
    uv python install --no-bin "$version" >&2 && uv python find --system "$version"
}

if [[ ${1:-} == --check ]]; then
    has_required_version .venv/bin/python && .venv/bin/python -c "import pip" 2> /dev/null
elif interpreter=$(find_interpreter); then
    # The base interpreter, because the one on PATH may belong to the .venv that is being replaced.
    # Links are resolved, because they may pass through a home directory that other users cannot read.
    "$("$interpreter" -c "import os, sys; print(os.path.realpath(sys._base_executable))")" -m venv --clear .venv
else
    echo "Python $version was not found: install it (python.org/downloads) or uv (docs.astral.sh/uv), and run make again." >&2
    exit 2
fi
