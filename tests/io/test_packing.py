import datetime
import decimal
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.optional import pl

from fermiac.io.packing import pack, unpack

OSLO = zoneinfo.ZoneInfo("Europe/Oslo")


def test_plain_data_survive_packing():
    values = [
        *(None, -0.0, 2**200, 1 + 2j, b"\0", frozenset({1, 2}), {(1, 2): [{"dict": 3}]}, np.float32(0.1)),
        *(datetime.datetime(2020, 7, 1, tzinfo=OSLO), datetime.time(1, 2), datetime.timedelta(1, 2, 3)),
        *(pd.Timedelta(5), decimal.Decimal("1.10"), uuid.UUID(int=5), np.str_(""), np.datetime64("2020")),
        *(np.arange(6).reshape(2, 3).T, np.empty((2, 0)), np.array(True), np.array([1, "a"], object)),
    ]
    assert repr(unpack(pack(values))) == repr(values)


@pytest.mark.parametrize(
    "text", [b'{"array":["O",[1],0]}', b'{"array":["<f8",[9],0]}', b'{"eval":["1"]}'], ids=repr
)
def test_unpacking_builds_no_objects_and_reads_no_further_than_its_bytes(text):
    with pytest.raises((ValueError, KeyError)):
        unpack(len(text).to_bytes(8, "little") + text + bytes(8))


FRAME = pd.DataFrame({"a": [1.5, np.nan], "b": [1, 2]}, ["x", "y"])
ARRAY = xr.DataArray([[1.0, 2.0]], {"site": ["x"], "year": [2020, 2021]})


@pytest.mark.parametrize(
    "table",
    [
        FRAME,
        FRAME.a,
        ARRAY,
        ARRAY.mean(),
        ARRAY.to_dataset("site"),
        lambda: pl.Series("a", [1, None]),
        lambda: pl.DataFrame({"a": [0.5]}),
    ],
)
def test_a_table_comes_back_with_its_labels(table):
    again = unpack(pack(table := table() if callable(table) else table))
    assert type(again) is type(table) and again.equals(table)
