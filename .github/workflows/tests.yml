name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule: # conda, uv and the frameworks change without a commit here
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        conda: ["25.7", ""] # the oldest supported, and the newest
    env:
      GPUENV_DEV_CONDA: ${{ matrix.conda }}
    steps:
      - uses: actions/checkout@v4
      - name: Make room for a real environment
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: .ci/run

  # The test suite builds its stand-ins with gcc, so Windows runs the main job on the real Paddle instead.
  windows:
    runs-on: windows-latest
    timeout-minutes: 30
    defaults:
      run:
        shell: cmd /C call {0}
    steps:
      - uses: actions/checkout@v4
      - uses: conda-incubator/setup-miniconda@v3
        with:
          miniforge-version: latest
          activate-environment: base
      - run: python -m pip install .
      - run: conda gpuenv create -y -f examples/paddle.toml -p env --gpu "RTX 3060" --driver 560
      - name: Paddle finds cuDNN with no activation
        run: env\python.exe -c "import paddle; assert paddle.device.get_cudnn_version() // 1000 == 8"
      - name: And when activated
        run: conda run -p .\env python -c "import paddle; assert paddle.device.get_cudnn_version()"
      - run: conda gpuenv doctor -p env
