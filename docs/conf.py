"""Sphinx settings for `make docs`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = "Fermiac"
extensions = ["myst_parser", "sphinx.ext.autodoc", "run_tutorials"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = project
html_show_copyright = False
html_static_path = html_css_files = ["wide.css"]

myst_heading_anchors = 3
default_role = "code"  # docstrings mark code as Markdown does

add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
