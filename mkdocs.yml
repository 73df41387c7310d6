site_name: rolecast
site_description: Find which LLM each role of an agent should use.
use_directory_urls: false  # So that the site opens from disk.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another host.
  navigation_depth: 3
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core, integrations, selectors]
          options:
            docstring_options: {warn_missing_types: false}  # Keywords are typed by a TypedDict.
            filters: ["!^_"]
            heading_level: 3
            members_order: [__all__, source]
            merge_init_into_class: true
            preload_modules: [rolecast]
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Tutorial: tutorial.md
  - demo.md
  - Frameworks:
      - frameworks/index.md
      - frameworks/langgraph.md
      - frameworks/autogen.md
      - frameworks/openai-agents.md
      - frameworks/crewai.md
      - frameworks/plain-functions.md
      - frameworks/commands.md
  - Searching:
      - searching/search.md
      - searching/datasets.md
      - searching/conversations.md
      - searching/scorers.md
      - searching/tools.md
      - searching/budget.md
      - searching/results.md
      - searching/studies.md
      - searching/selectors.md
      - searching/tracing.md
  - Serving:
      - serving/deploy.md
      - serving/rollout.md
      - serving/verify.md
      - serving/feedback.md
  - Saving more:
      - saving/index.md
      - saving/teach.md
      - saving/escalate.md
      - saving/cascades.md
      - saving/router.md
  - How it works:
      - explanation/verdict.md
      - explanation/adaptations.md
      - explanation/blind-spots.md
      - benchmarks.md
  - Reference:
      - reference/cli.md
      - reference/config.md
      - reference/api.md
      - reference/api-scorers.md
      - reference/api-integrations.md
      - reference/api-selectors.md
      - reference/api-plugin.md
      - reference/api-testing.md
  - Extending:
      - extending/architecture.md
      - extending/plugins.md
      - extending/testing.md
