name: Nightly isolation search

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a search to repeat
        type: string

permissions:
  contents: read

jobs:
  example:
    uses: ./.github/workflows/isolation.yml
    with:
      name: example
      tool: .
      requirements: .[chroma]
      project: examples/service
      budget: 600
      seed: ${{ inputs.seed }}

  own-tests:
    uses: ./.github/workflows/isolation.yml
    with:
      name: own-tests
      tool: .
      requirements: -e .[test]
      shards: 6
      budget: 14400
      seed: ${{ inputs.seed }}
