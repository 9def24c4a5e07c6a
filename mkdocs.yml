site_name: Surecall
site_description: A durable runtime for agents whose tool calls matter
use_directory_urls: false # so the built site opens from disk

theme:
  name: material
  font: false # fonts would come from a third party
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]
hooks: [docs/repository_files.py]
exclude_docs: "/*.py"
not_in_nav: repository/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

nav:
  - Home: index.md
  - Begin:
      - tutorial.md
      - concepts.md
      - guarantees.md
      - recipes.md
  - Build:
      - tools.md
      - guards.md
      - approvals.md
      - runs.md
      - models.md
      - tool-sources.md
      - testing.md
  - Connect:
      - service.md
      - http-api.md
      - other-agents.md
  - Operate:
      - production.md
      - console.md
      - ledger.md
      - releases.md
      - troubleshooting.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/settings.md
      - reference/http.md
  - Project:
      - benchmarks.md
      - architecture.md
      - repository/CHANGELOG.md
      - repository/CONTRIBUTING.md
