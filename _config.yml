# Build with `make book` or `make html`. The repository's address, which the launch buttons follow,
# is in scene_lib/runtime/settings.py.
title: Scene Classification
author: the scene_lib contributors
copyright: "2027"
only_build_toc_files: true
# Sphinx would crawl .venv even with only_build_toc_files.
exclude_patterns: [".*", "**/.*"]

execute:
  # papermill runs the chapters beforehand.
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [amsmath, dollarmath]

bibtex_bibfiles: [book/references.bib]

launch_buttons:
  notebook_interface: jupyterlab
  binderhub_url: https://mybinder.org
  colab_url: https://colab.research.google.com

sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx-mathjax-offline
    - scene_lib.book.tooling.extension
  # Without this, html_theme_options below would replace the launch buttons.
  recursive_update: true
  config:
    autodoc_member_order: bysource
    bibtex_default_style: plain
    # Docstrings mark code with single backticks.
    default_role: code
    html_css_files: [book.css]
    html_js_files: [tables.js]
    html_static_path: [book/_static]
    html_theme_options:
      # The sidebar has a search box already.
      navbar_persistent: []
    # Sphinx would turn -- into a dash, and curl the quotes of code in captions and cards.
    smartquotes: false
    myst_heading_anchors: 3
    # The default, CommonMark, has neither tables nor equations.
    nb_render_markdown_format: myst
