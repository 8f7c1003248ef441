"""Scientific models: one subpackage for each topic, with a file of models for each library.

A topic's `CASES` maps each name to a function of the data folder that gives the model's arguments.
It may list in `DERIVED` the variables of a case that do not count towards ESS.
A library that has no model of a case sits it out.
"""

import ast
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent
TOPICS = {
    path.parent.name: import_module(f"{__name__}.{path.parent.name}")
    for path in sorted(HERE.glob("*/__init__.py"))
}
TOPIC_OF = {case: name for name, topic in TOPICS.items() for case in topic.CASES}
DERIVED = {case: names for topic in TOPICS.values() for case, names in getattr(topic, "DERIVED", {}).items()}


def load(case, folder):
    return TOPICS[TOPIC_OF[case]].CASES[case](folder)


def has_model(library, case):
    """Read from the source, since importing it would import the library."""
    path = HERE / TOPIC_OF[case] / f"{library}.py"
    statements = ast.parse(path.read_text()).body if path.exists() else []
    return any(
        case == (ast.unparse(x.targets[0]) if isinstance(x, ast.Assign) else getattr(x, "name", ""))
        for x in statements
    )
