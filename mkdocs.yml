# The manual as a site: `make docs`. docs/site_pages.py adds the README and the API reference.
site_name: batchloader
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [docs/site_pages.py]
exclude_docs: site_pages.py
validation: { omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn }
theme: { name: material, font: false, features: [navigation.sections, content.code.copy] }
markdown_extensions: [tables, pymdownx.superfences, { toc: { permalink: true } }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: false
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_options: { warn_missing_types: false }
nav:
  - index.md
  - Manual:
      - quick-start.md
      - pipelines.md
      - reading-files.md
      - language-models.md
      - images.md
      - several-gpus.md
      - seeds-and-resuming.md
      - errors.md
      - speed.md
  - Migrating:
      - migrating-from-pytorch.md
      - migrating-from-hugging-face.md
      - migrating-from-mindspore.md
  - API reference:
      - reference/loader.md
      - reference/loader.config.md
      - reference/loader.torch.md
      - reference/loader.vision.md
      - reference/loader.vision.utils.md
      - reference/loader.transforms.md
      - reference/loader.text.md
      - reference/loader.mindspore.md
      - reference/loader.mindrecord.md
      - reference/loader.testing.md
  - The project:
      - benchmarks.md
      - stored-formats.md
      - architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
