"""The benchmark's cases and their data, prepared once for all libraries. Indices count from 0."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks import science
from benchmarks.fields import FIELDS

SPEED_SET = (
    "coin", "normal", "schools", "wells", "mixture", "garch", "diamonds", "irt", "radon", "election",
)  # fmt: skip
CASES = (*SPEED_SET, "schools_centred", "ar", "gp", "gp_pois", "hmm", "kidiq", "collinear", "earnings")

#: These do not count towards ESS: they are recorded only for the reference, or the peers sum them out.
DERIVED = {
    "schools": {"theta"},
    "gp_pois": {"f"},
    "occupancy": {"lives"},
    "topics": {"topic"},
    **science.DERIVED,
}

ELECTION_GROUPS = ("age", "edu", "age_edu", "state", "region_full")


def centred(x):
    return x - x.mean(axis=0)


def wells(raw):
    d, a, e = centred(raw.dist / 100), centred(raw.arsenic), centred(raw.educ / 4)
    return {"x": np.column_stack([d, a, e, d * a, d * e, a * e]), "y": raw.switched}


def radon(raw):
    columns = {"log_uppm": raw.log_uppm, "floor_measure": 1.0 * raw.floor_measure, "y": raw.log_radon}
    return {"counties": raw.J, "county": raw.county_idx - 1, **columns}


def election(raw):
    x = np.column_stack([np.ones(raw.N), raw.black, raw.female, raw.v_prev_full, raw.black * raw.female])
    codes = np.array([getattr(raw, name) - 1 for name in ELECTION_GROUPS])
    sizes = np.array([getattr(raw, f"n_{name}") for name in ELECTION_GROUPS])
    return {"x": x, "codes": codes, "sizes": sizes, "y": raw.y}


def ar(raw):
    lags = np.column_stack([raw.y[raw.K - k : -k] for k in range(1, raw.K + 1)])
    return {"lags": lags, "y": raw.y[raw.K :]}


def kidiq(raw):
    x = np.column_stack([np.ones(raw.N), raw.mom_hs, raw.mom_iq, raw.mom_hs * raw.mom_iq])
    return {"x": x, "y": 1.0 * raw.kid_score}


def schools(raw):
    return {"sigma": 1.0 * raw.sigma, "y": 1.0 * raw.y}


#: case: (its file in the data folder, the model's arguments from that file's fields)
FROM_FILE = {
    "schools": ("schools", schools),
    "schools_centred": ("schools", schools),
    "wells": ("wells", wells),
    "mixture": ("mixture", lambda raw: {"y": raw.y}),
    "garch": ("garch", lambda raw: {"sigma1": raw.sigma1, "y": raw.y}),
    "diamonds": ("diamonds", lambda raw: {"x": centred(raw.X[:, 1:]), "y": raw.Y}),
    "irt": ("irt", lambda raw: {"y": raw.y}),
    "radon": ("radon", radon),
    "election": ("election", election),
    "ar": ("ar", ar),
    "gp": ("gp", lambda raw: {"x": 1.0 * raw.x, "y": raw.y}),
    "gp_pois": ("gp", lambda raw: {"x": 1.0 * raw.x, "y": raw.k}),
    "hmm": ("hmm", lambda raw: {"y": raw.y}),
    "kidiq": ("kidiq", kidiq),
    "collinear": ("collinear", lambda raw: {"x": raw.X, "y": raw.y}),
    "earnings": ("earnings", lambda raw: {"height": 1.0 * raw.height, "y": 1.0 * raw.earn}),
}


def logistic(rows, predictors=20):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, predictors))
    return {"x": x, "y": 1 * (rng.logistic(size=rows) < x @ rng.normal(0, 0.3, predictors))}


def hierarchy(groups=10_000, rows=50_000):
    rng = np.random.default_rng(0)
    group, x = rng.integers(groups, size=rows), rng.standard_normal(rows)
    y = rng.normal(rng.normal(1, 1, groups)[group] + 0.5 * x, 1)
    return {"groups": groups, "group": group, "x": x, "y": y}


#: A name that ends in ":size" is the model before the colon, on data of that size.
SIMULATED = {
    "coin": lambda: {"flips": 100, "y": 57},
    "normal": lambda: {"y": np.random.default_rng(0).normal(3, 1, 1000)},
    "logistic": logistic,
    "hierarchy": hierarchy,
    **FIELDS,
}


def load(case, folder):
    """The arguments of a case's model. `folder` holds data/ and reference/."""
    name, *size = case.split(":")
    if name in science.TOPIC_OF:
        return science.load(name, folder)
    if name in SIMULATED:
        return SIMULATED[name](*map(int, size))
    file, prepare = FROM_FILE[name]
    return prepare(read(folder, file))


def read(folder, file):
    """The fields of a file in the data folder, with its lists as arrays."""
    fields = json.loads(Path(folder, "data", f"{file}.json").read_text())
    arrays = {key: np.array(value) if isinstance(value, list) else value for key, value in fields.items()}
    return SimpleNamespace(**arrays)
