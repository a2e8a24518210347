name: check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # a test of upgrades runs a released commit
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the programs that tests drive (Linux)
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends jq tmux zsh fish ripgrep
          # Ubuntu restricts user namespaces, without which the tests of the full sandbox are skipped.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the programs that tests drive (macOS)
        if: runner.os == 'macOS'
        run: brew install jq tmux fish go ripgrep
      - run: ./check
