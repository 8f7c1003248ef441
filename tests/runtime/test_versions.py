import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fermiac.runtime import versions


@pytest.mark.parametrize("package", versions.TESTED)
def test_the_installer_is_given_the_tested_range(package):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    major, minor = versions.TESTED[package].split(".")
    assert f"{package}>={major}.{minor},<{major}.{int(minor) + 1}" in project["dependencies"]


@pytest.mark.parametrize("package", versions.TESTED)
def test_another_version_is_refused_before_anything_is_compiled(package):
    code = f"import {package}; {package}.__version__ = '0.500.0'\n"
    code += "from fermiac.runtime import kernel; kernel(lambda x: x)(1)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"works with {package} {versions.TESTED[package]}, but 0.500.0 is installed" in done.stderr
