# Zensical reads this file. Build with `make docs`, which first fills in the reference.
site_name: zoo-core
site_description: Fast, reproducible reinforcement learning, with every algorithm a plugin
use_directory_urls: false

theme:
  font: false # it would come from the network
  features: [navigation.footer, navigation.indexes, navigation.top, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

validation:
  invalid_links: true
  invalid_link_anchors: true

markdown_extensions:
  - tables
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: true
            group_by_category: false
            show_labels: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            line_length: 90

nav:
  - Home: index.md
  - Getting started:
      - first-run.md
      - training.md
      - resume.md
      - inspecting.md
      - steering.md
      - from-sb3.md
  - Your own environment:
      - environments.md
      - observations.md
      - instances.md
      - goals.md
      - multi-agent.md
      - atari.md
  - Making it fast:
      - Where to start: speed.md
      - compiled-environments.md
      - workers.md
      - asynchronous.md
      - results.md
  - Choosing an algorithm:
      - algorithms/README.md
      - algorithms/ppo.md
      - algorithms/mappo.md
      - algorithms/a3c.md
      - algorithms/impala.md
      - algorithms/dqn.md
      - algorithms/qr-dqn.md
      - algorithms/rainbow.md
      - algorithms/pqn.md
      - algorithms/sac.md
      - algorithms/td3.md
      - algorithms/es.md
      - algorithms/online-es.md
      - algorithms/offline.md
      - datasets.md
      - exploration.md
      - optimizers.md
  - Experiments:
      - Specs, suites and search: experiments.md
      - reports.md
      - run-record.md
  - Deploying:
      - policies.md
      - remote-storage.md
      - platforms.md
  - Writing a plugin:
      - Tutorial: plugins.md
      - subclassing.md
      - api.md
      - checks.md
      - fast-path.md
      - bursts.md
      - replay.md
      - data-path.md
  - troubleshooting.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/algorithms.md
      - reference/python.md
      - glossary.md
      - architecture.md
