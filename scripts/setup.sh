# Sourced by ./run and ./check, with $root set. Defines `setup`, which makes $venv ready to use.
# It prints only to stderr, and exports nothing: the agent's commands must see the caller's PATH.

venv="$root/.venv"
tools="$root/.tools"

find_uv() {
    if uv=$(command -v uv); then return; fi
    uv="$tools/bin/uv"
    if [ -x "$uv" ]; then return; fi
    echo "Fetching uv into $tools" >&2
    pip_python=python3
    if ! python3 -I -m pip --version >/dev/null 2>&1; then
        pip_python="$tools/pip/bin/python"
        python3 -I -m venv --clear "$tools/pip" >/dev/null 2>&1 || {
            echo "Cannot fetch uv: python3 is missing, or has neither pip nor venv. Install uv or pip." >&2
            exit 1
        }
    fi
    PIP_ROOT_USER_ACTION=ignore PIP_REQUIRE_VIRTUALENV=0 PIP_USER=0 "$pip_python" -I -m pip install \
        --quiet --disable-pip-version-check --upgrade --target "$tools" \
        "$(grep '^uv==' "$root/constraints.txt")" </dev/null >&2
}

# setup NAME [uv pip install arguments]: install once, and again when the dependencies change.
setup() {
    stamp="$venv/.whorl-$1"
    shift
    wanted=$({ echo "$root"; cat "$root/pyproject.toml" "$root/constraints.txt"; } | cksum)
    if [ -x "$venv/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then return; fi
    find_uv
    echo "Setting up $venv" >&2
    (
        cd "$root"
        [ -x "$venv/bin/python" ] || "$uv" venv --quiet --clear --no-project --python ">=3.11,<3.15" "$venv"
        "$uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" \
            --constraints constraints.txt --editable ".[local,lab]" "$@"
        "$venv/bin/python" -I -m compileall -q src
    ) </dev/null >&2
    echo "$wanted" >"$stamp"
}
