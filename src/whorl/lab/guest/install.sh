# Install the wheel beside this script, with a Python of its own if the task's is too old. It runs as root.
set -eu
here=$(dirname "$0")
export UV_PYTHON_INSTALL_DIR="$here/python" UV_NO_CACHE=1 PATH="$PATH:$here/uv/bin"
has() { command -v "$1" >/dev/null; }

if ! has uv; then
    python3 -m pip install --quiet --target "$here/uv" uv || true
fi
if ! has uv; then
    if ! has curl; then
        if has apt-get; then
            apt-get update -qq
            DEBIAN_FRONTEND=noninteractive apt-get install -qq curl ca-certificates
        elif has apk; then
            apk add --no-cache curl
        else
            echo "The task's environment has none of uv, pip and curl." >&2
            exit 1
        fi
    fi
    curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL="$here/uv/bin" sh
fi

cd "$here"
uv venv --quiet --no-project --python ">=3.11,<3.15" venv
uv pip install --quiet --python venv/bin/python ./*.whl
mkdir -p home
chmod -R a+rX .
chmod a+rwx home
