site_name: aten-dispatch
site_dir: build/site
strict: true
use_directory_urls: false # so that the site also works when opened from disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/generated_pages.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # Pygments colours the code at build time, so the site loads nothing remote

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - pymdownx.snippets: { check_paths: true, base_path: [!relative $config_dir] }
  - toc: { permalink: true }

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - exporting.md
      - checking.md
      - sizes-and-state.md
      - python.md
      - models.md
      - precision.md
      - targets.md
      - runtimes.md
      - gpus.md
      - extending.md
      - dispatcher.md
  - Reference:
      - api.md
      - command-line.md
      - codes.md
      - operators.md
      - optimiser.md
  - Measurements:
      - conformance.md
      - performance.md
  - Project:
      - architecture.md
      - contributing.md
      - changelog.md
