"""Differential equations."""

import json
from pathlib import Path

import numpy as np


def lynx(folder):
    raw = json.loads(Path(folder, "data", "lynx.json").read_text())
    return {name: np.array(raw[name], float) for name in ("ts", "y_init", "y")}


CASES = {"lynx": lynx}
