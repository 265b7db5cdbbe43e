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
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - if: runner.os == 'Windows'
        run: choco install make --no-progress
      - if: runner.os == 'macOS'
        run: brew install nginx redis
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes nginx redis-server
      - run: bash .ci/run
        env:
          PYTHON: python
