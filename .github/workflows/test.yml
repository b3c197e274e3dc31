name: test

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
        include:
          - { os: ubuntu-latest, python: "3.11" }
          - { os: macos-latest, python: "3.12" } # Apple Silicon
          - { os: windows-latest, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Take torch's CPU build
        if: runner.os == 'Linux'
        run: python -m pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: python -m pip install --editable ".[dev]"
      - name: Lint
        if: runner.os == 'Linux'
        run: ruff check . && ruff format --check . && mypy && lint-imports
      - run: energy doctor
      - name: Sweep with this system's own engine
        run: energy run --model random:tiny --meter none --batch 1,2 --window 0.5 --repeats 2 --out "$RUNNER_TEMP/run"
      - run: energy dataset check runs
      - run: pytest -n 2 --dist worksteal -m "not slow"
      - name: The light install, through make
        if: runner.os != 'Windows'
        run: make install-light && .venv/bin/energy doctor
