"""The time that R needs for a point estimate of a mixed case, with its defaults."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.large import MIXED, load
from benchmarks.launch import environment

FAMILIES = {"bernoulli": "binomial", "poisson": "poisson"}
GLMER_ROWS = 100_000  # beyond which glmmTMB is the quicker
STARTUP = 20.0  # seconds that R may take to read its packages and the data


def call(mixed, rows):
    """The package and the call that fit a case, on the data frame `d`."""
    terms = [f"(1{f' + slope{k}' * bool(slope)} | group{k})" for k, slope in enumerate(mixed.slopes)]
    formula = " + ".join(["y ~ x", *terms])
    if mixed.family == "normal":
        return "lme4", f"lmer({formula}, d)"
    package, function = ("lme4", "glmer") if rows <= GLMER_ROWS else ("glmmTMB", "glmmTMB")
    package, function = (package, function) if terms else ("stats", "glm")
    return package, f"{function}({formula}, data = d, family = {FAMILIES[mixed.family]})"


def measure(case, rscript, limit):
    """The call and its seconds, or how it failed."""
    data = load(case, None)
    package, fit = call(MIXED[case], rows := len(data["y"]))
    columns = {"x": data["x"]}
    columns |= {f"group{k}": codes for k, codes in enumerate(data.get("codes", ()))}
    columns |= {f"slope{k}": slope for k, slope in enumerate(data.get("slopes", ()))}
    lines = [f"library({package})", f"d <- data.frame(row = 1:{rows})"]
    with tempfile.TemporaryDirectory() as folder:
        for name, values in (columns | {"y": data["y"]}).items():
            np.asarray(values, float).T.tofile(Path(folder, name))
            kind = "factor" if name.startswith("group") else "drop" if values.ndim == 1 else "I"
            lines.append(f"d${name} <- {kind}(matrix(readBin('{name}', 'double', {values.size}), {rows}))")
        Path(folder, "fit.R").write_text("\n".join([*lines, f"cat(system.time({fit})[['elapsed']])"]))
        options = {"cwd": folder, "env": environment(folder), "capture_output": True, "text": True}
        try:
            process = subprocess.run([rscript, "fit.R"], timeout=limit + STARTUP, **options)
        except subprocess.TimeoutExpired:
            return {"call": fit, "timeout": limit}
    if process.returncode:
        return {"call": fit, "error": " ".join(process.stderr.split())[-200:]}
    return {"call": fit, "seconds": float(process.stdout.split()[-1])}
