name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: CHROMIUM=$(command -v google-chrome) .ci/run
  macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: HESTIA_GPU=none scripts/run model test smollm2-135m
  # Hestia runs on Windows inside WSL 2.
  windows:
    runs-on: windows-latest
    defaults:
      run:
        shell: wsl-bash {0}
    steps:
      - run: git config --global core.autocrlf false
        shell: pwsh
      - uses: actions/checkout@v4
      - uses: Vampire/setup-wsl@v5
        with:
          distribution: Ubuntu-24.04
          additional-packages: rustup
      - run: rustup default stable
      - run: CARGO_TARGET_DIR=~/target scripts/run model test smollm2-135m
