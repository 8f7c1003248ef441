"""The options of `fm.sample` as the command line spells them: in what users type, and in the advice."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fermiac import distributions, mcmc
from fermiac.errors import ModelError
from fermiac.inference.fit import Fit, behind
from fermiac.inference.fits import Fits

_SAMPLERS = "NUTS", "SMC", "Metropolis", "TailoredMetropolis", "Ensemble"
_FLAGS = {
    rf"(?:sampler=)?fm\.((?:{'|'.join(_SAMPLERS)})\([^()]*\))": r'--sampler "\1"',
    r"\binit=(?=[\s.,)]|$)": "--init",
    r"\b(warmup|thin|sampler)=(?=[\s.,)]|$)": r"--\1",
    r'\bfamily="(\w+)"': r"--family \1",
    r'priors=\{"(\w+)": fm\.(.*?)\}': r'--prior "\1=\2"',
    r"means off: use fm\.sample": "means off: leave out --approximate",
    r'\bmethod="(\w+)"': r"--method \1",
    r"longer warm-up": r"\g<0> (--warmup)",
    r"(more|several hundred) draws": r"\g<0> (--draws)",
    r"the trace plot": r"\g<0> (--report)",
    r"fit\.extend\(\d+\)": r"\g<0> in Python",
}


def sampler_of(text: str | None) -> Any:
    """The sampler that a name, or a call with constants as keywords, stands for."""
    if text is None:
        return None
    try:
        return _constructed(text, mcmc, _SAMPLERS)
    except ModelError:
        raise
    except (AttributeError, SyntaxError, TypeError, ValueError):
        raise ModelError(
            f"--sampler takes one of {', '.join(_SAMPLERS)} with any of its options, "
            f'as in "NUTS(target_accept=0.99)", not {text!r}'
        ) from None


def priors_of(pairs: Sequence[str]) -> dict[str, Any]:
    """Each NAME=CALL as an item of `priors`."""
    priors = {}
    for pair in pairs:
        try:
            name, text = re.split(r"\s*=\s*(?=[\w.]+(?:\([^()]*\))?$)", pair.strip(), maxsplit=1)
            families = distributions.__all__
            priors[name] = text if text == "horseshoe" else _constructed(text, distributions, families)
        except ModelError:
            raise
        except (AttributeError, SyntaxError, TypeError, ValueError):
            raise ModelError(f'--prior takes NAME=CALL, as in "b[x]=Normal(0, 1)", not {pair!r}') from None
    return priors


def _constructed(text: str, module: Any, names: Sequence[str]) -> Any:
    """An instance of one of these classes, from its name or a call with constants."""
    call: Any = ast.parse(text if "(" in text else f"{text}()", mode="eval").body
    name = names[names.index(ast.unparse(call.func).removeprefix("fm."))]
    keywords = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
    return getattr(module, name)(*map(ast.literal_eval, call.args), **keywords)


def start_of(pairs: Sequence[str] | None) -> dict[str, Any] | None:
    """Each NAME=VALUE as an item of `init`."""
    start = {}
    for pair in pairs or ():
        name, _, value = map(str.strip, pair.rpartition("="))
        try:
            start[name] = ast.literal_eval(value if name else "")
        except (SyntaxError, ValueError):
            raise ModelError(f'--init takes NAME=VALUE, as in mu=0.5 or "b=[0, 1]", not {pair!r}') from None
    return start or None


def with_flags(advice: str) -> str:
    """The advice with the options of `fermiac fit` in place of Python's."""
    for pattern, flag in _FLAGS.items():
        advice = re.sub(pattern, flag, advice)
    return advice


def with_flags_in_verdict(result: Fit | Fits) -> Fit | Fits:
    """A copy of the result whose verdict gives such advice. It is for showing, and not for saving."""
    if isinstance(result, Fits):
        return Fits({label: _advised(fit) for label, fit in result.items()}, result.failed, result.unfinished)
    return Fit(_advised(result))


def _advised(fit: Fit) -> Any:
    outcome = behind(fit)
    return replace(outcome, checked=replace(outcome.diagnosis, problems=list(map(with_flags, fit.problems))))
