"""The models of the suite `formulas` as a careful user would write them, with standardised columns."""

import numpy as np
import pandas as pd

import fermiac as fm
from fermiac.formula.splines import DEFAULT_SIZE, basis_at, fit_basis


def common(columns, location, spread):
    x = pd.get_dummies(columns, drop_first=True).to_numpy(float)
    x = np.column_stack([np.ones(len(x)), (x - x.mean(0)) / x.std(0)])
    return x @ fm.latent("b", fm.Normal(location * np.eye(x.shape[1])[0], 2.5 * spread))


def varying(labels, spread=1):
    codes, sd = fm.groups(labels.name, labels), fm.latent(f"sd_{labels.name}", fm.Exponential(1 / spread))
    return fm.latent(f"u_{labels.name}", fm.Normal(0, sd), dims=labels.name)[codes]


def observe_normal(mu, y):
    fm.observe("y", fm.Normal(mu, fm.latent("sigma", fm.HalfNormal(2.5 * y.std()))), y)


@fm.model
def sleepstudy(data):
    y, days = data.Reaction.to_numpy(), ((data.Days - data.Days.mean()) / data.Days.std(ddof=0)).to_numpy()
    subject, sd = fm.groups("Subject", data.Subject), fm.latent("sd", fm.Exponential(1 / y.std()), shape=2)
    u = fm.latent("u", fm.MvNormal(0, np.outer(sd, sd) * fm.latent("cor", fm.LKJCorr(2, 1))), dims="Subject")
    observe_normal(common(data[["Days"]], y.mean(), y.std()) + u[subject, 0] + u[subject, 1] * days, y)


@fm.model
def cbpp(data):
    eta = common(data[["period"]].astype(str), -2, 1) + varying(data.herd)
    fm.observe("y", fm.Binomial(data["size"], logit=eta), data.incidence)


@fm.model
def verbal_aggression(data):
    eta = common(data[["Anger", "Gender", "btype", "situ"]], -0.1, 1) + varying(data.id) + varying(data.item)
    fm.observe("y", fm.Bernoulli(logit=eta), data.r2 == "Y")


@fm.model
def grouseticks(data):
    eta = common(data[["YEAR", "HEIGHT"]].astype({"YEAR": str}), np.log(data.TICKS.mean()), 1)
    eta = eta + varying(data.BROOD) + varying(data.INDEX) + varying(data.LOCATION)
    fm.observe("y", fm.Poisson(log_rate=eta), data.TICKS)


@fm.model
def penicillin(data):
    y = data.diameter.to_numpy()
    mean = fm.latent("b", fm.Normal(y.mean(), 2.5 * y.std()))
    observe_normal(mean + varying(data.plate, y.std()) + varying(data["sample"], y.std()), y)


@fm.model
def motorcycle(data):
    y, times = data.accel.to_numpy(), data.times.to_numpy()
    basis = basis_at(fit_basis("times", times, None, DEFAULT_SIZE), times)
    sd = fm.latent("sd", fm.HalfStudentT(3, 2.5 * y.std()))
    curve = basis @ fm.latent("weights", fm.Normal(0, sd), shape=basis.shape[1])
    observe_normal(common(data[["times"]], y.mean(), y.std()) + curve, y)


BY_HAND = {
    "sleepstudy": sleepstudy,
    "cbpp": cbpp,
    "VerbAgg": verbal_aggression,
    "grouseticks": grouseticks,
    "Penicillin": penicillin,
    "mcycle": motorcycle,
}
