"""Sphinx's settings. `make docs` builds the site into build/docs."""

project = "gnnreduce"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"  # Docstrings mark code with single backticks, as Markdown does.
myst_heading_anchors = 3
highlight_language = "none"  # A docstring's unmarked block is usually a formula, and not Python.

autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False  # A layer would otherwise show the text of PyG's.
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_theme_options = {"light_css_variables": {"code-font-size": "73%"}}  # 100 columns then fit.
pygments_dark_style = "github-dark"  # The default underlines module names, as if they were links.
html_show_copyright = html_show_sphinx = html_copy_source = False
