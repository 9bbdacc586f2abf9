site_name: streamopt
theme:
  name: readthedocs
nav:
  - index.md
  - Model:
      - concepts.md
      - pipelines.md
      - combining.md
      - cookbook.md
  - Algorithms:
      - minimize.md
      - roots.md
      - equations.md
      - annealing.md
      - evolution.md
      - genetic.md
      - mixtures.md
  - Guides:
      - long-runs.md
      - experiments.md
      - plots.md
      - testing.md
      - extending.md
      - moving.md
  - Look-up:
      - reference.md
      - limits.md
      - benchmarks.md
      - checkpoints.md
      - contributing.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.snippets:
      check_paths: true
hooks:
  - docs/hooks.py
exclude_docs: |
  hooks.py
  __pycache__/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            extensions:
              - docs/hooks.py:AtRunTime
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
