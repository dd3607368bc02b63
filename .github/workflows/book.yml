# To publish, set the repository's Pages source to "GitHub Actions".
name: Check and publish

on:
  push:
  pull_request:
  schedule:
    # Dependencies have no upper bounds, so a weekly run shows when a release moves a result.
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      # An optional repository variable; PyTorch's CPU index saves several gigabytes.
      PIP_ARGS: ${{ vars.PIP_ARGS }}
      PIP_NO_CACHE_DIR: "1"
      PYTHON: python
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Keep datasets and weights between runs
        uses: actions/cache@v5
        with:
          path: |
            ~/.cache/scene_lib/data
            ~/.cache/huggingface
          key: downloads-${{ hashFiles('book/**/*.py', 'scene_lib/data/**/*.py') }}
          restore-keys: downloads-
      - run: bash .ci/run
      - run: make html
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  publish:
    needs: check
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
