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
  - Tutorial:
      - getting-started.md
      - tutorial.md
      - repository/examples/support_desk/README.md
  - How-to:
      - Tools:
          - tools.md
          - tool-sources.md
          - openapi.md
          - toolkit.md
          - routing.md
      - Guards:
          - approvals.md
          - permissions.md
          - grounding.md
          - operations.md
          - undo.md
          - batches.md
      - Runs:
          - runs.md
          - conversations.md
          - models.md
          - waits.md
          - service.md
          - repository/examples/typescript_caller/README.md
          - http-api.md
          - tenants.md
      - Other agents:
          - sessions.md
          - repository/examples/frameworks/README.md
          - gateway.md
          - repository/examples/behind_gateway/README.md
      - Testing:
          - testing.md
          - evaluation.md
      - Operating:
          - console.md
          - approvers.md
          - audit.md
          - ledger.md
          - notifications.md
          - production.md
          - upgrading.md
          - outages.md
          - encryption.md
          - observability.md
          - troubleshooting.md
  - Concepts:
      - concepts.md
      - guarantees.md
      - architecture.md
      - benchmarks.md
  - Reference:
      - Python and Temporal: reference.md
      - commands.md
      - repository/CHANGELOG.md
      - repository/CONTRIBUTING.md
