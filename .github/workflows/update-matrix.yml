name: Update the matrix

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: update-matrix

jobs:
  measure:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        # A package shares a job with those that pin it. A test checks that none is left out.
        include:
          - name: torch
            packages: >-
              torch cuda-toolkit nvidia-cudnn-cu11 nvidia-cudnn-cu12 nvidia-cudnn-cu13
              nvidia-cublas-cu11 nvidia-cublas-cu12 nvidia-cublas
              nvidia-nccl-cu11 nvidia-nccl-cu12 nvidia-nccl-cu13
          # These engines all add to what is known of transformers.
          - name: engines
            packages: vllm sglang lmdeploy
          - name: kernels
            packages: >-
              vllm-flash-attn xformers sgl-kernel sglang-kernel flashinfer-python flashinfer-cubin
          - name: others
            packages: triton tensorrt-llm torchvision torchaudio bitsandbytes
          - name: companions
            packages: >-
              torchao torchcodec sgl-deep-ep sgl-deep-gemm sgl-flash-mla humming-kernels lmcache
              torchtext autoawq-kernels
          - name: jax
            packages: jax jax-cuda12-plugin jax-cuda12-pjrt jax-cuda13-plugin jax-cuda13-pjrt
          - name: gpu-libraries
            packages: >-
              onnxruntime-gpu cupy-cuda11x cupy-cuda12x cupy-cuda13x ctranslate2 paddlepaddle-gpu
              faiss-gpu faiss-gpu-cu11 faiss-gpu-cu12 faiss-gpu-cuvs tensorflow xgboost
          # No package: this job reads the wheels of common stacks, and compares their files.
          - name: wheels
            packages: ""
          # Several jobs would write the same files of these, so they have their own.
          - name: bounds
            packages: ""
          - name: imports
            packages: ""
          - name: libraries
            packages: ""
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx install uv && uv sync --no-dev
      - name: Measure
        shell: bash
        env:
          NAME: ${{ matrix.name }}
          PACKAGES: ${{ matrix.packages }}
        run: |
          mkdir "$RUNNER_TEMP/out"
          read -ra packages <<< "$PACKAGES"
          command=(scripts/update_matrix.py --quiet --builds-only "${packages[@]}")
          if [ -z "$PACKAGES" ]; then command=("scripts/read_$NAME.py"); fi
          uv run --no-sync "${command[@]}" 2>&1 | tee "$RUNNER_TEMP/out/$NAME.txt"
      # What was measured before a stop for review is still worth a pull request.
      - name: Collect
        if: ${{ !cancelled() }}
        env:
          NAME: ${{ matrix.name }}
        run: |
          git add matrices
          git diff --cached > "$RUNNER_TEMP/out/$NAME.patch"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.name }}
          path: ${{ runner.temp }}/out

  propose:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
          path: ${{ runner.temp }}/out
      - name: Open or refresh the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git apply --index --allow-empty "$RUNNER_TEMP"/out/*.patch
          if git diff --cached --quiet; then exit 0; fi
          body="$RUNNER_TEMP/body.md"
          {
            echo 'Measured by scripts/update_matrix.py:'
            echo
            sed 's/^/    /' "$RUNNER_TEMP"/out/*.txt
          } > "$body"
          git switch --create update-matrix
          git -c user.name='github-actions[bot]' \
            -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message 'Update the matrix' --message "$(cat "$body")"
          git push --force origin update-matrix
          if [ "$(gh pr list --head update-matrix --json number --jq length)" = 0 ]; then
            gh pr create --head update-matrix --title 'Update the matrix' --body-file "$body"
          else
            gh pr edit update-matrix --body-file "$body"
          fi
