"""Effects of nested groups are added up per group, so that each row looks up only the finest."""

from collections import Counter

from fermiac.graph import Node, substitute, toposort
from fermiac.graph.node import DATA, data
from fermiac.graph.ops.elementwise import ADD
from fermiac.graph.ops.structure import GATHER, gather
from fermiac.models.rewrites.unique_rows import FEW_ROWS, KEPT, by_code, constant_in


def fold_nested_effects(root: Node) -> Node:
    """`region[r] + state[s]` becomes `(region[of_state] + state)[s]` wherever `s` settles `r`."""
    order = toposort([root])
    if sum(map(_is_effect, order)) < 2:
        return root
    uses = Counter(arg for node in order for arg in node.args)
    sums: dict[Node, list[Node]] = {}
    for node in order:
        if node.op is ADD and node.ndim == 1:
            sums[node] = [x for arg in node.args for x in (sums.pop(arg, [arg]) if uses[arg] == 1 else [arg])]
    replacements = {}
    for node, parts in sums.items():
        effects = [x for x in parts if _is_effect(x)]
        if len(fewer := _finest(effects)) < len(effects):
            first, *others = [x for x in parts if not _is_effect(x)] + fewer
            replacements[node] = sum(others, first)
    return substitute([root], replacements)[0]


def _is_effect(node: Node) -> bool:
    if node.op is not GATHER or len(node.args) != 2 or node.ndim != 1 or node.size < FEW_ROWS:
        return False
    table, codes = node.args
    return codes.op is DATA and table.ndim == 1 and table.size <= KEPT * node.size


def _finest(effects: list[Node]) -> list[Node]:
    """Each effect joins the first that it is nested in, which is looked for among those with more groups."""
    kept: list[Node] = []
    for effect in sorted(effects, key=lambda x: -x.args[0].size):
        table, codes = effect.args
        for i, (fine, fine_codes) in enumerate(x.args for x in kept):
            cells = by_code(fine_codes.param, fine.size)
            if constant_in(cells, [codes.param]):
                kept[i] = gather(
                    fine + gather(table, [data(codes.param[cells.examples], "index")]), [fine_codes]
                )
                break
        else:
            kept.append(effect)
    return kept
