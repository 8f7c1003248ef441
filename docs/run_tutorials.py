"""A Sphinx extension that runs a page's Python blocks, and shows what each prints and the pictures it saves.

A page asks for that with `<!-- run -->`. `<!-- run examples/name.py -->` also includes that script, with its
top-level comments as prose. Both are invisible where the Markdown is read as it is.
"""

import contextlib
import io
import os
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
SCRIPT = re.compile(r"^<!-- run (\S+) -->$", re.MULTILINE)
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
COMMENT = re.compile(r"((?:^# .*\n)+)", re.MULTILINE)


def as_markdown(script):
    """A script without its docstring, as paragraphs and blocks of code."""
    parts = COMMENT.split(script.read_text().split('"""', 2)[2])
    return "\n\n".join(
        re.sub(r"(?m)^# ", "", part) if part.startswith("# ") else f"```python\n{part.strip()}\n```"
        for part in parts
        if part.strip()
    )


def with_output(app, text, folder, **names):
    """Markdown with each block's output after it. The blocks share their variables, and run in `folder`."""
    namespace = {"__name__": "__main__", **names}

    def run(block):
        before = set(folder.glob("*.png"))
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
            exec(block[1], namespace)
        plt.close("all")
        shown = [block[0]]
        if printed := output.getvalue().strip("\n"):
            shown.append(f"```{{code-block}} text\n:class: output\n\n{printed}\n```")
        for picture in sorted(set(folder.glob("*.png")) - before):
            shown.append(f"![{picture.name}](<{Path(os.path.relpath(picture, app.srcdir)).as_posix()}>)")
        return "\n\n".join(shown)

    return BLOCK.sub(run, text)


def run_page(app, page, source):
    if "<!-- run " not in source[0]:
        return
    folder = Path(app.doctreedir, "tutorials", page)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "examples", folder / "examples")

    def run_script(mark):
        script = ROOT / mark[1]
        app.env.note_dependency(script)
        return with_output(app, as_markdown(script), folder, __file__=str(script))

    if "\n<!-- run -->\n" in source[0]:
        source[0] = with_output(app, source[0], folder)
    source[0] = SCRIPT.sub(run_script, source[0])


def setup(app):
    plt.switch_backend("agg")
    app.connect("source-read", run_page)
