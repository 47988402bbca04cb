# Copy to .github/workflows/. As written it checks this repository's sample suite. In yours,
# replace `uses: ./` with OWNER/trtgraft@TAG, and fetch your models where these are written.
name: accuracy

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  # Needs no GPU: the rewritten graphs match, and the engines build.
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - name: Write the models
        run: python3 -m venv .venv && .venv/bin/pip install onnx && .venv/bin/python -m models.samples out
      - uses: ./
        with:
          suite: models/suite.toml
          require: build
          artifact: report-build

  # Your own runners with NVIDIA GPUs. Pull requests from forks do not reach them.
  engine:
    if: github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v7
      - name: Write the models
        run: python3 -m venv .venv && .venv/bin/pip install onnx && .venv/bin/python -m models.samples out
      - uses: ./
        with:
          suite: models/suite.toml
          shard: ${{ matrix.shard }}/2
          artifact: shard-${{ matrix.shard }}
          # baseline: models/baseline.json

  # One verdict, which is red too if a shard left no report.
  verdict:
    needs: engine
    if: ${{ !cancelled() && needs.engine.result != 'skipped' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - uses: ./
        with:
          merge: shards
          artifact: report-engine
