# Searches a pytest project on several machines and joins their reports. See docs/ci.md.
name: Isolation search

on:
  workflow_call:
    inputs:
      tool:
        description: Where pip gets isolation-suite, such as a git URL or a folder
        type: string
        required: true
      requirements:
        description: What the tests need, as the lines of a requirements file
        type: string
        required: true
      project:
        description: The folder that you run pytest in
        type: string
        default: .
      name:
        description: Keeps apart the caches and artifacts of several searches
        type: string
        default: isolation
      python-version:
        type: string
        default: "3.14"
      services:
        description: The servers to install, of postgresql, mysql and redis, separated by spaces
        type: string
        default: ""
      shards:
        description: How many machines share the search
        type: number
        default: 3
      budget:
        description: Seconds for each shard
        type: number
        default: 1200
      seed:
        description: Repeats an earlier search. By default the id of this workflow run
        type: string
        default: ""
      since:
        description: Search only what the changes since this git ref can reach
        type: string
        default: ""
      args:
        description: Further arguments of `isolation-suite fuzz`, one a line
        type: string
        default: ""

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions: {}
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
    steps:
      - id: plan
        name: Number the shards
        env:
          SHARDS: ${{ inputs.shards }}
        run: |
          if [[ ! $SHARDS =~ ^[1-9][0-9]*$ ]]; then
            echo "::error::shards must be a whole number from 1 up"
            exit 2
          fi
          echo "shards=[$(seq -s , "$SHARDS")]" >> "$GITHUB_OUTPUT"

  search:
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - uses: actions/checkout@v7
        with:
          # --since needs the commit where the branch began.
          fetch-depth: ${{ inputs.since && '0' || '1' }}
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ inputs.python-version }}
      - &install
        name: Install
        env:
          TOOL: ${{ inputs.tool }}
          REQUIREMENTS: ${{ inputs.requirements }}
        # Two environments, so that the tool's dependencies never change the project's.
        run: |
          python -m venv "$RUNNER_TEMP/tool"
          "$RUNNER_TEMP/tool/bin/pip" install -q -- "$TOOL"
          python -m venv "$RUNNER_TEMP/project"
          # In the checkout, because pip looks for `-r other.txt` beside the file that names it.
          listed=$(mktemp -p .)
          printf '%s\n' "$REQUIREMENTS" > "$listed"
          "$RUNNER_TEMP/project/bin/pip" install -q -r "$listed"
          rm "$listed"
          echo "$RUNNER_TEMP/project/bin" >> "$GITHUB_PATH"
          echo "ISOLATION=$RUNNER_TEMP/tool/bin/isolation-suite" >> "$GITHUB_ENV"
      - &install-servers
        name: Install the servers
        if: ${{ inputs.services }}
        env:
          SERVICES: ${{ inputs.services }}
        run: |
          packages=()
          read -r -d '' -a wanted <<< "${SERVICES//,/ }" || true
          for service in "${wanted[@]}"; do
            case $service in
              postgresql | postgres) packages+=(postgresql) ;;
              mysql) packages+=(default-mysql-server) ;;
              redis) packages+=(redis-server) ;;
              *) echo "::error::services takes postgresql, mysql and redis"; exit 2 ;;
            esac
          done
          sudo apt-get update -qq
          sudo DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}"
          # Ubuntu's profile would keep mysqld from any data folder but its own.
          if [ -f /etc/apparmor.d/usr.sbin.mysqld ]; then
            sudo apparmor_parser -R /etc/apparmor.d/usr.sbin.mysqld || true
          fi
      - name: Restore the saved counterexamples
        uses: actions/cache/restore@v6
        with:
          path: .isolation/report.json
          key: ${{ inputs.name }}/${{ github.run_id }}/${{ github.run_attempt }}
          restore-keys: ${{ inputs.name }}/
      - name: Restore what earlier searches checked
        uses: actions/cache/restore@v6
        with:
          path: .isolation/report.history.gz
          key: ${{ inputs.name }}/history/${{ github.run_id }}/${{ github.run_attempt }}
          restore-keys: ${{ inputs.name }}/history/
      - name: Search
        env:
          PROJECT: ${{ inputs.project }}
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ inputs.shards }}
          SEED: ${{ inputs.seed || github.run_id }}
          BUDGET: ${{ inputs.budget }}
          SINCE: ${{ inputs.since }}
          ARGS: ${{ inputs.args }}
        run: |
          if [ -n "$SINCE" ]; then extent="--since=$SINCE"; else extent=--keep-going; fi
          mapfile -t args < <(tr -d '\r' <<< "$ARGS" | sed '/^$/d')
          # To the history, a variable that tests can see is a part of the project.
          export -n PROJECT SHARD SHARDS SEED BUDGET SINCE ARGS
          status=0
          "$ISOLATION" fuzz "./$PROJECT" --python python --report-dir .isolation "$extent" \
            --shard "$SHARD/$SHARDS" --seed "$SEED" --budget "$BUDGET" "${args[@]}" || status=$?
          # The verdict is left to the merge. Only a search that reached its end writes the page,
          # so a restored or half-written report.json is never handed on.
          if [ ! -f .isolation/report.html ]; then exit $((status ? status : 2)); fi
          cp .isolation/report.json ".isolation/shard-$SHARD.json"
          if [ -f .isolation/report.history.gz ]; then
            cp .isolation/report.history.gz ".isolation/shard-$SHARD.history.gz"
          fi
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ inputs.name }}-shard-${{ matrix.shard }}
          path: .isolation/shard-${{ matrix.shard }}.*
          include-hidden-files: true
          if-no-files-found: error
          overwrite: true

  merge:
    needs: [plan, search]
    # Also after a shard has failed, to name the one that is missing.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ inputs.python-version }}
      # A patch is verified by running the tests.
      - *install
      - *install-servers
      - uses: actions/download-artifact@v8
        with:
          pattern: ${{ inputs.name }}-shard-*
          path: .isolation/shards
          merge-multiple: true
      - id: merge
        name: Merge
        run: |
          status=0
          "$ISOLATION" merge .isolation/shards/*.json --report-dir .isolation || status=$?
          if [ ! -f .isolation/report.html ]; then exit $((status ? status : 2)); fi
          echo "status=$status" >> "$GITHUB_OUTPUT"
      - name: Write a patch for the new findings
        if: ${{ !inputs.since }}
        env:
          BUDGET: ${{ inputs.budget }}
        # A finding with no patch changes nothing in the verdict.
        run: '"$ISOLATION" fix --python python --budget "$BUDGET" --output .isolation/fix.patch || true'
      - name: Summarise and annotate
        run: |
          "$ISOLATION" report --format markdown >> "$GITHUB_STEP_SUMMARY"
          "$ISOLATION" report --format github
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ inputs.name }}-report
          path: |
            .isolation/report.json
            .isolation/report.html
            .isolation/report.md
            .isolation/junit.xml
            .isolation/fix.patch
          include-hidden-files: true
          if-no-files-found: error
          overwrite: true
      - name: Save the counterexamples
        # A search of changed files alone would forget the others.
        if: ${{ !inputs.since }}
        uses: actions/cache/save@v6
        with:
          path: .isolation/report.json
          key: ${{ inputs.name }}/${{ github.run_id }}/${{ github.run_attempt }}
      - name: Save what was checked
        if: ${{ !inputs.since }}
        uses: actions/cache/save@v6
        with:
          path: .isolation/report.history.gz
          key: ${{ inputs.name }}/history/${{ github.run_id }}/${{ github.run_attempt }}
      - name: Verdict
        env:
          STATUS: ${{ steps.merge.outputs.status }}
        run: exit "$STATUS"
