site_name: Stoker
site_description: Background jobs and scheduled tasks for Python
hooks: [docs/.site/hooks.py]
extra_css: [stylesheets/site.css]

theme:
  name: material
  font: false
  icon:
    logo: material/fire
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: black
      accent: deep orange
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black
      accent: deep orange

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [runtime]
          options:
            filters: ["!^_", "!^(feature|outgoing|plan|stated)$"]  # For Stoker's own use.
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - pymdownx.tasklist:
      custom_checkbox: true
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as in the repository.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Getting started:
          - existing-project.md
          - django.md
          - fastapi.md
          - coming-from.md
          - Choosing a back end: backends.md
      - Writing jobs:
          - jobs.md
          - arguments.md
          - hooks.md
          - schedules.md
          - run-time-schedules.md
          - results.md
          - long-jobs.md
          - resumable-jobs.md
          - limits.md
          - workflows.md
      - Enqueueing them:
          - dispatching.md
          - transactions.md
          - producers.md
      - Developing:
          - testing.md
          - local.md
          - sam-local.md
      - Integrations:
          - libraries.md
          - django-tasks.md
          - tracing.md
      - Deploying:
          - deploying.md
          - building.md
          - stack-settings.md
          - resident-workers.md
          - process-managers.md
          - cdk-and-terraform.md
          - checklist.md
          - deleting-a-stack.md
      - Operating:
          - operating.md
          - monitoring.md
          - alarms.md
          - dashboard.md
  - Reference:
      - command.md
      - doctor.md
      - settings.md
      - quotas.md
      - api.md
      - glossary.md
      - Changelog: repository/CHANGELOG.md
  - Explanation:
      - guarantees.md
      - architecture.md
      - internals.md
      - simulation.md
      - simulation-coverage.md
      - server-tests.md
      - performance.md
      - cost.md
      - Contributing: repository/CONTRIBUTING.md
