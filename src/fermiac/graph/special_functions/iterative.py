"""Special functions that need loops, as scalar routines that write a value and then its slopes to `out`.

The incomplete gamma and beta functions share one method. In log x, or logit x, the density is log-concave.
The tail that does not hold the mean is integrated outwards from x in Gauss-Legendre panels, relative to the
density at x. So nothing underflows or cancels, the work does not grow with the shapes, and the slopes in the
shapes are averages over the same nodes.
"""

import math
from typing import Any, NamedTuple

from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI, STIRLING, STIRLING_FROM, STIRLING_SLOPE
from fermiac.runtime import jit, kernel

# fmt: off
#: The positive half of the 16-point Gauss-Legendre rule.
_NODES = (0.09501250983763744, 0.2816035507792589, 0.45801677765722737, 0.6178762444026438,
          0.755404408355003, 0.8656312023878318, 0.9445750230732326, 0.9894009349916499)
_WEIGHTS = (0.1894506104550685, 0.18260341504492358, 0.16915651939500254, 0.14959598881657674,
            0.12462897125553388, 0.09515851168249279, 0.062253523938647894, 0.027152459411754096)
# fmt: on
_LOG1P = tuple((-1) ** (k + 1) / (k + 2) for k in range(8))
_SMALL = 0.01  # below which _LOG1P has enough terms
_MAX_PANELS = 100  # bounds the time whatever the arguments; most take 3 to 6
_MAX_STEPS = 3000  # of the trapezoid rule, by which exp(t) has overflowed


class _Point(NamedTuple):
    """A beta density at x <= 1/2, or with `x = 0` its limit, a gamma density at `scaled`."""

    a: float
    b: float
    x: float
    scaled: float  # (a + b) x
    log_scaled: float


@jit
def _horner(x: float, coefficients: tuple[float, ...]) -> float:
    total = 0.0
    for i in range(len(coefficients) - 1, -1, -1):
        total = total * x + coefficients[i]
    return total


@jit
def _excess(u: float) -> float:
    """(log1p(u) - u) / u, for a small u."""
    return u * _horner(u, _LOG1P)


@jit
def _stirling(x: float) -> tuple[float, float]:
    """stirling_error(x), and digamma(x) - log(x)."""
    error = slope = 0.0
    while x < STIRLING_FROM:
        step = math.log1p(1 / x) if x > 1 else math.log1p(x) - math.log(x)
        error += (x + 0.5) * step - 1
        slope += step - 1 / x
        x += 1
    w = 1 / x
    return error + w * _horner(w * w, STIRLING), slope + w * (w * _horner(w * w, STIRLING_SLOPE) - 0.5)


@jit
def _deviance(shape: float, gap: float, log_ratio: float) -> tuple[float, float]:
    """`shape log(ratio) - gap` and that log, for `ratio = 1 + gap / shape` whose log is roughly known."""
    u = gap / shape
    if abs(u) < _SMALL:
        return gap * _excess(u), math.log1p(u)
    if -0.9 < u < 1e300:
        log_ratio = math.log1p(u)
    return shape * log_ratio - gap, log_ratio


@jit
def _density(p: _Point) -> tuple[float, float, float]:
    """The log density of log x or logit x, and its slopes in a and b."""
    gap, log_a = p.scaled - p.a, math.log(p.a)
    error, slope = _stirling(p.a)
    value, log_ratio = _deviance(p.a, gap, p.log_scaled - log_a)
    value += 0.5 * log_a - LOG_SQRT_2PI - error
    if p.x == 0:
        return value, log_ratio - slope, 0.0
    (error_b, slope_b), (error_sum, slope_sum) = _stirling(p.b), _stirling(p.a + p.b)
    log_share = math.log1p(p.a / p.b) if p.a < p.b else math.log(p.a + p.b) - math.log(p.b)
    value_b, log_ratio_b = _deviance(p.b, -gap, log_share + math.log1p(-p.x))
    value += value_b - 0.5 * log_share + (error_sum - error_b)
    return value, log_ratio + (slope_sum - slope), log_ratio_b + (slope_sum - slope_b)


@jit(inline=True)
def _moved(p: _Point, s: float) -> tuple[float, float]:
    """What a step of s in log x or logit x adds to the log density, and takes from log(1 - x)."""
    growth = math.expm1(s)
    u = p.x * growth
    if abs(growth) < _SMALL:  # the linear terms cancel by hand, for huge shapes
        slope = (p.a - p.scaled) + p.a * _excess(growth) - p.scaled * _excess(u)
        return growth * slope, u + u * _excess(u)
    if p.x == 0:
        return p.a * s - (p.scaled * growth if s < 700 else math.exp(p.log_scaled + s)), 0.0
    if s < 700:
        fall = math.log1p(u)
        return p.a * s - (p.a + p.b) * fall, fall
    log_x = math.log(p.x) + s
    fall = max(log_x, 0.0) + math.log1p(math.exp(-abs(log_x)) * (1 - p.x if log_x > 0 else 1.0))
    return p.a * s - (p.a + p.b) * fall, fall


@jit
def _tail(p: _Point, direction: float) -> tuple[float, float, float]:
    """The integral outwards from x over the density there, and the mean changes of log x and log(1 - x)."""
    # A panel is limited by the slope and the curvature of the log density, and by the distance to the knee
    # between its straight ends, where the curvature, scaled up for small shapes, comes near 1.
    log_size = min(math.log(p.a + p.b), 0.0) if p.x > 0 else 0.0
    start = level = fall = total = moved = fallen = 0.0
    slope, last_knee = abs(p.a - p.scaled), -math.inf
    for _ in range(_MAX_PANELS):
        log_curvature = p.log_scaled + math.log1p(-p.x) + start - 2 * fall
        knee = log_curvature - log_size
        clear = math.inf if knee < min(last_knee, -40.0) else 2.5 + 0.6 * max(-knee, 0.0)
        width = min(clear, 16 / (slope + 4 * math.exp(0.5 * log_curvature)))
        for i in range(2 * len(_NODES)):
            s = start + 0.5 * direction * width * (1 + (_NODES[i // 2] if i % 2 else -_NODES[i // 2]))
            rise, drop = _moved(p, s)
            term = 0.5 * width * _WEIGHTS[i // 2] * math.exp(rise)
            total += term
            moved += term / total * (s - drop - moved) if term > 0 else 0.0
            fallen += term / total * (drop - fallen) if term > 0 else 0.0
        start += direction * width
        following, fall = _moved(p, start)
        slope, level, last_knee = abs(level - following) / width, following, knee
        if not math.exp(level) > 1e-16 * slope * total:
            break
    return total, moved, -fallen


@jit
def _log_mass(p: _Point, side: float, log_jacobian: float) -> tuple[float, float, float, float]:
    """The log mass below (side -1) or above (side 1) a point, and its slopes in a, b and x."""
    log_density, slope_a, slope_b = _density(p)
    direction = 1.0 if slope_a > slope_b else -1.0  # their difference is the distance from the mean
    total, moved_a, moved_b = _tail(p, direction)
    log_mass, factor = log_density + math.log(total), 1.0
    log_hazard = -math.log(total)
    if direction != side:
        mass = math.exp(log_mass)
        log_mass, factor = math.log1p(-mass), -mass / (1 - mass)
        log_hazard = log_density - log_mass
    slope_x = -side * math.exp(log_hazard - log_jacobian)
    return log_mass, factor * (slope_a + moved_a), factor * (slope_b + moved_b), slope_x


@jit
def _edge_density(shape: float, at_one: float) -> float:
    """The density at an end of the support, which the shape of that end decides."""
    return 0.0 if shape > 1 else at_one if shape == 1 else math.inf


@kernel
def log_gamma_mass(a: float, x: float, side: float, out: Any) -> None:
    """The log of the regularised incomplete gamma function below (side -1) or above (side 1) x."""
    out[1] = out[2] = 0.0
    if not (a >= 0 and x >= 0) or (a == x and not 0 < a < math.inf):
        out[0] = out[1] = out[2] = math.nan
    elif x == 0:
        out[0], out[2] = (0.0, -_edge_density(a, 1.0)) if side > 0 else (-math.inf, math.inf)
    elif a == 0 or math.inf in (a, x):
        out[0] = 0.0 if (x > a) == (side < 0) else -math.inf
    else:
        log_x = math.log(x)
        out[0], out[1], _, out[2] = _log_mass(_Point(a, 0.0, 0.0, x, log_x), side, log_x)


@kernel
def log_beta_mass(a: float, b: float, x: float, side: float, out: Any) -> None:
    """The log of the regularised incomplete beta function below (side -1) or above (side 1) x."""
    first, second, sign = 1, 2, 1.0
    if x > 0.5:
        a, b, x, side, first, second, sign = b, a, 1 - x, -side, 2, 1, -1.0
    out[1] = out[2] = out[3] = 0.0
    if not (a >= 0 and b >= 0 and x >= 0) or (a == b and not 0 < a < math.inf):
        out[0] = out[1] = out[2] = out[3] = math.nan
    elif x == 0:
        out[0], out[3] = (0.0, -_edge_density(a, b)) if side > 0 else (-math.inf, math.inf)
    elif min(a, b) == 0 or a + b == math.inf:
        out[0] = 0.0 if (b > a) == (side < 0) else -math.inf
    else:
        point = _Point(a, b, x, (a + b) * x, math.log(a + b) + math.log(x))
        out[0], out[first], out[second], out[3] = _log_mass(point, side, math.log(x) + math.log1p(-x))
    out[3] *= sign


@kernel
def log_scaled_bessel_k(order: float, x: float, out: Any) -> None:
    """log(K(order, x)) + x and its slopes.

    2 K is the integral of exp(order t - x cosh t), on which the trapezoid rule converges exponentially.
    At u past its peak, the exponent is lower by a expm1(u) + b expm1(-u) - order u.
    """
    out[1] = out[2] = 0.0
    v = abs(order)
    if not (0 < x < math.inf and v < math.inf):
        out[0] = math.inf if x == 0 and v == v else -math.inf if x == math.inf > v else math.nan
        return
    curvature = math.hypot(x, v)
    a = 0.5 * (curvature + v)
    b, step = x * (0.25 * x / a), 1 / math.sqrt(18 + 2.2 * curvature)  # the rule's error is then below 1e-16
    growth, total, moment, excess = math.expm1(step), 1.0, 0.0, 0.0
    for way in -1.0, 1.0:
        up = 0.0
        for k in range(1, _MAX_STEPS):
            up += growth * (1 + up)
            u, down = way * k * step, -up / (1 + up)
            rise = a * up + b * down if way > 0 else a * down + b * up
            term = math.exp(v * u - rise)
            if not term > 1e-18:
                break
            total, moment, excess = total + term, moment + u * term, excess + rise * term
    peak, gap = math.asinh(v / x), v * v / (curvature + x)
    out[0] = math.log(0.5 * step * total) + v * peak - gap
    out[1], out[2] = math.copysign(1.0, order) * (peak + moment / total), -(gap + excess / total) / x


@kernel
def log_scaled_bessel(x: float, out: Any) -> None:
    """log(I0(x)) - x for x >= 0 and its slope (DLMF 10.25.2 and 10.40.1)."""
    far = x > 25
    term, rest, weighted = 1.0, 0.0, 0.0
    for k in range(1, 60):
        term *= (k - 0.5) ** 2 / (2 * k * x) if far else (0.5 * x / k) ** 2
        rest += term
        weighted += k * term
        if not term > 1e-18 * rest:
            break
    log_sum, mean = math.log1p(rest), weighted / (1 + rest)
    if far:
        out[0], out[1] = log_sum - 0.5 * math.log(x) - LOG_SQRT_2PI, -(0.5 + mean) / x
    else:
        out[0], out[1] = log_sum - x, 2 * mean / x - 1 if x != 0 else -1.0
