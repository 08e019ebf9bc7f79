# Every hook is local: pre-commit installs the tools from the package index,
# and clones nothing. Keep the versions in step with tox.ini's lint.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: python
        additional_dependencies: &linters
          - import-linter>=2.1,<3
          - pre-commit-hooks>=5,<7
          - ruff>=0.14,<1
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: python
        additional_dependencies: *linters
        types_or: [python, markdown]
        require_serial: true
      - id: import-linter
        name: import-linter
        entry: lint-imports
        language: python
        additional_dependencies: *linters
        files: ^(clr_scheduler/.*\.py|pyproject\.toml)$
        pass_filenames: false
      - id: check-merge-conflict
        name: merge conflict markers
        entry: check-merge-conflict
        language: python
        additional_dependencies: *linters
        types: [text]
      - id: check-yaml
        name: YAML syntax
        entry: check-yaml
        language: python
        additional_dependencies: *linters
        types: [yaml]
        exclude: /templates/
      - id: trailing-whitespace
        name: trailing whitespace
        entry: trailing-whitespace-fixer
        language: python
        additional_dependencies: *linters
        types: [text]
