# The project's own tools at their tested versions, so that a commit is checked as CI checks it.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import layers
        entry: make lint
        language: system
        pass_filenames: false
        types_or: [python, toml]
