# Sourced by the other scripts. `environment NAME [EXTRAS]` enters the checkout and puts .venv-NAME first on
# PATH, installing into it when it is new or the packaging has changed.

environment() {
    CDPATH= cd -- "$(dirname "$0")/.."
    venv="$PWD/.venv-$1"
    # The wrappers are copied at installation, and a venv does not survive a move.
    wanted="$PWD ${PYTHON:-} ${2:-} $(cat pyproject.toml wrappers/ag-* | cksum)"
    if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ] || [ ! -x "$venv/bin/python" ]; then
        python=$(find_python)
        echo "Setting up $venv" >&2
        "$python" -m venv --clear "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".${2:+[$2]}" >&2
        echo "$wanted" >"$venv/installed"
    fi
    PATH="$venv/bin:$PATH"
}

find_python() {
    for candidate in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
        [ -z "${PYTHON:-}" ] || break
    done
    echo "agentguard needs Python 3.11 or later. Install it, or name it: PYTHON=/path/to/python $0" >&2
    return 1
}

# Installs the packages of package.json into node_modules, when it is new or has changed.
javascript_tools() {
    if ! cmp -s package.json node_modules/installed; then
        command -v npm >/dev/null || { echo "Checking the pages' JavaScript needs npm." >&2; return 1; }
        echo "Setting up $PWD/node_modules" >&2
        npm install --silent --no-package-lock --ignore-scripts --no-audit --no-fund >&2 || return 1
        cp package.json node_modules/installed
    fi
}
