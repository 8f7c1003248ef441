"""A log density that is a mixture as a whole, taken apart so that each component can be climbed alone.

A narrow component shows only near its own mode, where no start is likely to fall. Alone, it leads there from
anywhere. Such a mixture comes of a discrete switch that is summed out, of `fm.Mixture`, or of a formula.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fermiac.graph import Array, Node, as_node, substitute, variable
from fermiac.graph.op import Cost
from fermiac.graph.ops.elementwise import ADD, DIVIDE, EXP, LOG, LOGADDEXP, MULTIPLY, SUBTRACT, WHERE
from fermiac.graph.ops.structure import SUM

_MOST_MIXTURES = 8  # among more, a few choices of their components cover next to none


def with_choices(values: Sequence[Node]) -> tuple[list[Node], dict[Node, int]]:
    """The values with one component in place of each mixture, and the range of each new choice."""
    mixtures = dict(_mixtures(values))
    replacements, choices = {}, {}
    for node, terms in mixtures.items() if len(mixtures) <= _MOST_MIXTURES else ():
        choices[choice := variable()] = terms.size
        chosen = np.sum(np.where(np.arange(terms.size) == choice, terms, 0.0))
        replacements[node] = as_node(np.reshape(chosen, node.shape))
    return substitute(values, replacements), choices


def _mixtures(values: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    """Each scalar term of the values that is the log of a sum, with the logs of its components."""
    pending, seen = list(values), set()
    while pending:
        if (node := pending.pop()).size != 1 or node in seen:
            continue
        seen.add(node)
        if node.op is LOGADDEXP:
            yield node, as_node(np.concatenate(_flattened(node)))
        elif node.op is LOG and (terms := _logs_of_terms(node.args[0])) and sum(x.size for x in terms) > 1:
            yield node, as_node(np.concatenate(terms))
        elif node.op in (ADD, SUM, WHERE) or node.op.cost is Cost.FREE:
            pending += node.args
        elif node.op is SUBTRACT:
            pending.append(node.args[0])


def _flattened(node: Node) -> list[Array]:
    return [x for arg in node.args for x in _flattened(arg)] if node.op is LOGADDEXP else [node.ravel()]


def _logs_of_terms(node: Node) -> list[Array]:
    """For a sum of weighted exponentials, vectors of the terms' logs. For anything else, none."""
    if node.op is EXP:
        return [node.args[0].ravel()]
    if node.op is SUM or (node.op.cost is Cost.FREE and len(node.args) == 1):
        return _logs_of_terms(node.args[0])
    if node.op not in (ADD, MULTIPLY, DIVIDE):
        return []
    first, second = map(_logs_of_terms, node.args)
    if node.op is ADD:
        return first + second if first and second else []
    # Weights are left out: a component only has to lead near its mode.
    return first or (second if node.op is MULTIPLY else [])
