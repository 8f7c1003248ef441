import numpy as np
import pytest

from fermiac.compiler.row_program import RowProgram
from fermiac.graph import variable


@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda a: a[::-1], np.float32])
def test_each_row_gets_its_own_result(count, layout):
    rng = np.random.default_rng(1)
    x, scale = variable((9,)), variable()
    rows = layout(rng.normal(size=(count, 12)))[:, 2:11]
    total, grown = np.empty(count), np.empty((count, 9))
    program = RowProgram([x.sum(), np.exp(x) * scale], [x, scale])
    program([rows, np.broadcast_to(3.0, count)], [total, grown])
    assert total == pytest.approx(rows.sum(1, dtype=float))
    assert grown == pytest.approx(3 * np.exp(rows.astype(float)))
