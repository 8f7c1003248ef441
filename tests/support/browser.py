"""A local page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = [
    *("--headless", "--disable-gpu", "--no-first-run", "--allow-file-access-from-files", "--dump-dom"),
    *("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
# The page forbids scripts, so it is measured from a frame around it.
FRAME = """<!doctype html><meta charset="utf-8"><pre></pre><script>
function measure(page) {{ document.querySelector("pre").textContent = JSON.stringify({expression}); }}
</script>
<iframe src="{address}" width="{width}" height="700" onload="measure(this.contentDocument)"></iframe>"""


def evaluate(path, expression, width=1100):
    """The value of a JavaScript expression of `page`, the loaded document."""
    browser = next(filter(None, map(shutil.which, NAMES)), None)
    if browser is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no chromium on PATH")
    frame = path.with_name("frame.html")
    frame.write_text(FRAME.format(expression=expression, address=path.as_uri(), width=width), "utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *FLAGS, *as_root, f"--user-data-dir={path.parent / 'profile'}", frame.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    answer = re.search(r"<pre>(.+?)</pre>", done.stdout, re.DOTALL)
    assert answer, done.stderr
    return json.loads(html.unescape(answer[1]))
