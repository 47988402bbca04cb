name: trtgraft check
description: Convert a suite of ONNX models to TensorRT engines, and fail when one drifts.

inputs:
  suite:
    description: The suite file.
    default: suite.toml
  require:
    description: The least evidence that is a pass. Use build on a runner with no GPU.
    default: ""
  jobs:
    description: Models at a time, spread over the GPUs.
    default: "1"
  shard:
    description: I/N, for one job of a matrix.
    default: ""
  baseline:
    description: An earlier report.json. The check fails on a regression since then.
    default: ""
  error-margin:
    description: How far an error may grow past the baseline's, in percent.
    default: ""
  latency-margin:
    description: How far latency may grow past the baseline's, in percent.
    default: ""
  merge:
    description: A folder of the shards' artifacts. They are merged, and nothing is converted.
    default: ""
  tensorrt:
    description: A pip requirement for TensorRT. H100 and H200 need tensorrt-rtx==1.6.*
    default: tensorrt-rtx
  cache:
    description: Keep engines between runs with actions/cache.
    default: "true"
  artifact:
    description: The name under which the reports are uploaded. Empty for no upload.
    default: trtgraft-report
  python-version:
    description: 3.11 or later.
    default: "3.12"

outputs:
  reports:
    description: The folder that holds report.json, report.xml and report.html.
    value: ${{ steps.check.outputs.reports }}

runs:
  using: composite
  steps:
    # The job keeps its own Python. Ours finds its shared library only through LD_LIBRARY_PATH
    # on a self-hosted runner, so each step that starts it sets that.
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - id: install
      name: Install trtgraft
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        TENSORRT: ${{ inputs.tensorrt }}
      run: |
        export LD_LIBRARY_PATH=${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        "$PYTHON" -m venv "$RUNNER_TEMP/trtgraft"
        "$RUNNER_TEMP/trtgraft/bin/pip" install --quiet -- "$GITHUB_ACTION_PATH" "$TENSORRT"

    # An entry cannot be replaced, so each run restores the newest and saves one of its own.
    - if: inputs.cache == 'true' && inputs.merge == ''
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/trtgraft-cache
        key: trtgraft-${{ github.job }}-${{ inputs.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: trtgraft-${{ github.job }}-${{ inputs.shard }}-

    # Inputs arrive as variables, never as part of the script.
    - id: check
      name: Check
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        SUITE: ${{ inputs.suite }}
        REQUIRE: ${{ inputs.require }}
        JOBS: ${{ inputs.jobs }}
        SHARD: ${{ inputs.shard }}
        BASELINE: ${{ inputs.baseline }}
        ERROR_MARGIN: ${{ inputs.error-margin }}
        LATENCY_MARGIN: ${{ inputs.latency-margin }}
        MERGE: ${{ inputs.merge }}
      run: |
        export LD_LIBRARY_PATH=${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        reports=$(mktemp -d "$RUNNER_TEMP/trtgraft-reports.XXXXXX")
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        flags=(--report "$reports/report.json" --junit "$reports/report.xml" --html "$reports/report.html")
        if [[ -n $MERGE ]]; then
          shopt -s globstar nullglob
          exec "$RUNNER_TEMP/trtgraft/bin/trtgraft" merge "${flags[@]}" -- "$MERGE"/**/report.json
        fi
        exec "$RUNNER_TEMP/trtgraft/bin/trtgraft" check "${flags[@]}" \
          --cache "$RUNNER_TEMP/trtgraft-cache" ${JOBS:+"--jobs=$JOBS"} \
          ${REQUIRE:+"--require=$REQUIRE"} ${SHARD:+"--shard=$SHARD"} \
          ${BASELINE:+"--baseline=$BASELINE"} ${ERROR_MARGIN:+"--error-margin=$ERROR_MARGIN"} \
          ${LATENCY_MARGIN:+"--latency-margin=$LATENCY_MARGIN"} -- "$SUITE"

    - if: ${{ !cancelled() && steps.check.outputs.reports && inputs.cache == 'true' && inputs.merge == '' }}
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/trtgraft-cache
        key: trtgraft-${{ github.job }}-${{ inputs.shard }}-${{ github.run_id }}-${{ github.run_attempt }}

    - if: ${{ !cancelled() && steps.check.outputs.reports && inputs.artifact }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.check.outputs.reports }}
        overwrite: true
