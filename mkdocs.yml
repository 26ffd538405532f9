site_name: foldwise
site_description: The right model for a table, and how it will do on new rows
strict: true
use_directory_urls: false  # so that the site also works from a directory, without a server
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would load from another host
extra_css: [manual.css]

markdown_extensions:
  - toc: {permalink: "#"}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

hooks: [docs/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warnings: false}  # tests/manual checks the docstrings
            heading_level: 3
            members: false  # only those that api.md lists are public
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - Install: install.md
      - Ten-minute guide: guide.md
      - Examples: examples.md
      - Pricing insurance: pricing.md
      - Odds ratios for a paper: odds-ratios.md
      - From other libraries: moving.md
  - Topics:
      - Reading tables: files.md
      - Text, levels and codes: text.md
      - The report: report.md
      - How rows are split: splits.md
      - Methods: methods.md
      - The portfolio and the ensemble: ensemble.md
      - Evaluation in Python: evaluation.md
      - Linear models: linear.md
      - Counts and amounts: families.md
      - Formulas: formulas.md
      - Inference: inference.md
      - Additive models: additive.md
      - Boosted trees: trees.md
      - Neural networks: networks.md
      - Explanations: explanations.md
      - Serving predictions: serving.md
      - Monitoring a model: monitoring.md
      - Large tables: large-tables.md
      - GPU: gpu.md
  - Reference:
      - Commands: commands.md
      - Python API: api.md
      - Limits: limits.md
      - Model files: model-format.md
      - ONNX: onnx.md
      - SQL: sql.md
      - Benchmarks: benchmarks.md
  - Inside:
      - Architecture: architecture.md
      - Development: development.md
