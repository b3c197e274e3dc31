# Fails a pull request to llama.cpp, or a fork of it, that makes a token cost over 5% more.
# Copy it to .github/workflows/. The runner needs an NVIDIA GPU, cmake and `energy` on its PATH.
name: energy

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    # A stranger's code must not run on your own machine.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: old
      - uses: actions/checkout@v4
        with:
          path: new
      - name: Build both
        run: |
          for side in old new; do
            cmake -S "$side" -B "$side/build" -DGGML_CUDA=ON
            cmake --build "$side/build" --target llama-server --parallel 8
          done
      - name: Measure each three times, in turns so that drift falls on both
        run: |
          for run in old/r1 new/r1 new/r2 old/r2 old/r3 new/r3; do
            energy run --engine llama.cpp --engine-path "${run%/*}/build/bin/llama-server" \
              --batch 1,8 --out "$RUNNER_TEMP/runs/$run"
          done
      - run: energy compare "$RUNNER_TEMP/runs/old" "$RUNNER_TEMP/runs/new" --fail-above 5
