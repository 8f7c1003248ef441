"""The user's model file: its model function, and the lines of it that an error passed through."""

import ast
import inspect
import runpy
import sys
import textwrap
import traceback
from pathlib import Path

from fermiac.errors import ModelError
from fermiac.models.definition import ModelFunction

# No module has this name, so a cluster is sent the function itself and needs no copy of the file.
_MODULE = "fermiac_model_file"
_WHOLE_FILE = (
    'The whole file is run: put all but its imports and the model under `if __name__ == "__main__":`.'
)


def load_model(path: Path, name: str | None) -> ModelFunction:
    """Run the file, which may import its neighbours, and pick the model of this name or else the only one."""
    if path.suffix != ".py":
        raise ModelError(
            f"{path} is not a Python file: give the model first, as an @fm.model function in a .py file, "
            'as in fermiac fit model.py data.csv, or as a formula in quotes, such as "y ~ x"'
        )
    sys.path.append(str(path.resolve().parent))
    try:
        names = runpy.run_path(str(path), run_name=_MODULE)
    except SystemExit as error:  # its status would pass for the verdict on a fit
        raise ModelError(f"{path} exits before its model can be fitted. {_WHOLE_FILE}") from error
    found = {n: x for n, x in names.items() if isinstance(x, ModelFunction)}
    if not found:
        raise ModelError(f"{path} has no model: put @fm.model above the function")
    own = {x for x in found.values() if x.__module__ == _MODULE} or set(found.values())
    if name is None and len(own) == 1:
        return own.pop()
    if name not in found:
        cause = "has several models" if name is None else f"has no model {name!r}"
        raise ModelError(f"{path} {cause}: choose from {', '.join(found)} with --model")
    return found[name]


def grouped_arguments(function: ModelFunction) -> set[str]:
    """The names that the function hands straight to `fm.groups`, which must keep their spelling."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function.function)))
    except (OSError, TypeError, SyntaxError):  # it has no source of its own
        return set()
    return {
        labels.id
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "groups"
        for labels in [*call.args[1:2], *(word.value for word in call.keywords if word.arg == "labels")]
        if isinstance(labels, ast.Name)
    }


def explain(error: BaseException, path: Path | None) -> str | None:
    """An error with the lines of the model file that led to it, or None if it is not the user's."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if path is not None and _is_beside(frame.filename, path)]
    lines = [f"  {Path(frame.filename).name}, line {frame.lineno}: {frame.line}" for frame in own[-5:]]
    if isinstance(error, SyntaxError):
        lines.append(
            f"  {Path(error.filename or '').name}, line {error.lineno}: {(error.text or '').strip()}"
        )
        return "\n".join([f"{type(error).__name__}: {error.msg}", *lines])
    if [frame.name for frame in own] == ["<module>"] and isinstance(error, NameError | OSError):
        lines.append(_WHOLE_FILE)
    if isinstance(error, ModelError):
        return "\n".join([str(error), *(line for line in lines if line not in str(error))])
    if lines or isinstance(error, OSError):
        return "\n".join([f"{type(error).__name__}: {error}", *lines])
    return None


def _is_beside(filename: str, path: Path) -> bool:
    return Path(filename).is_file() and Path(filename).resolve().parent == path.resolve().parent
