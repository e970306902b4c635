- id: isolation-lint
  name: isolation-suite lint
  description: Finds unsafe handling of shared configuration and protected files in test source
  entry: isolation-suite lint
  language: python
  types: [python]
  files: (^|/)(tests?/|test_[^/]*\.py$|[^/]*_test\.py$|(conftest|tests)\.py$)
  require_serial: true
