# The hook uses the tools in .venv, so that it checks with the same versions as CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, lint-imports and mypy
        entry: scripts/lint
        language: script
        types_or: [python, markdown, toml]
        pass_filenames: false
