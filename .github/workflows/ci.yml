# Checked with actionlint, and not yet run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.9", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python memory.py verify
      - if: runner.os == 'Linux' && matrix.python == '3.13'
        run: make lint
      - if: runner.os != 'Windows'
        run: make test
      - if: runner.os == 'Windows'
        run: python tests/windows/on_windows.py
