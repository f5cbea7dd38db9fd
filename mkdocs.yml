site_name: bayes-stpca
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            extensions: [docs/untyped_returns.py]
            heading_level: 3
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials:
      - tutorials/study.md
      - tutorials/public-data.md
      - tutorials/laplace.md
      - tutorials/own-method.md
  - Data:
      - data.md
      - formats.md
      - preparation.md
      - missing.md
      - censoring.md
  - Models:
      - models.md
      - choosing.md
      - effects.md
      - prediction.md
      - mathematics.md
  - Fitting and checking:
      - fitting.md
      - blocked-sampler.md
      - evidence.md
      - model-checks.md
      - calibration.md
      - laplace.md
      - other-methods.md
  - Tools:
      - cli.md
      - report.md
      - scikit-learn.md
      - studies.md
  - Reference:
      - api.md
      - format.md
      - performance.md
      - architecture.md
