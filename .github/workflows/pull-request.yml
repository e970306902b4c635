name: Isolation of changed tests

on: pull_request

permissions:
  contents: read

concurrency:
  group: isolation-${{ github.ref }}
  cancel-in-progress: true

jobs:
  example:
    uses: ./.github/workflows/isolation.yml
    with:
      name: example
      tool: .
      requirements: .[chroma]
      project: examples/service
      shards: 1
      since: ${{ github.event.pull_request.base.sha }}

  own-tests:
    uses: ./.github/workflows/isolation.yml
    with:
      name: own-tests
      tool: .
      requirements: -e .[test]
      budget: 7200
      since: ${{ github.event.pull_request.base.sha }}
