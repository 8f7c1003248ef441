import pandas as pd
import pytest

from fermiac.models.tracing.labels import encode


@pytest.mark.parametrize("column", [pd.Series, pd.Index, pd.array])
@pytest.mark.parametrize("dtype", ["str", "string", object])
def test_text_has_the_same_codes_in_any_kind_of_column(column, dtype):
    labels = ["b", "É", "a", "Z", "\U0001f600", "\uff5e", "b"]
    codes, levels = encode("g", column(labels, dtype=dtype), None, None)
    assert list(levels) == sorted(set(labels)) and list(levels[codes]) == labels
