# The quick part of `make lint`. The hooks use the tools that it installs in `.venv`, so the two
# cannot disagree.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types_or: [python, pyi, markdown]
      - id: complexity
        name: complexity
        entry: .venv/bin/python scripts/complexity.py src
        language: system
        files: ^src/
        pass_filenames: false
      - id: cython-lint
        name: cython-lint
        # It runs pycodestyle, which it finds through the PATH.
        entry: sh -c 'PATH="$PWD/.venv/bin:$PATH" exec cython-lint "$@"' --
        language: system
        files: ^src/_core/
