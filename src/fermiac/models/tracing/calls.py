"""A model function with its arguments, whose meaning is fixed when it is called."""

import copy
import functools
import inspect
import pickle
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import FunctionType, TracebackType
from typing import Any, NamedTuple, Self

from fermiac.errors import ModelError
from fermiac.models.tracing import verification
from fermiac.models.tracing.handlers import current_handler, run_under
from fermiac.models.tracing.snapshots import Copier, is_data, lend, snapshot
from fermiac.models.tracing.trace import ModelTrace
from fermiac.models.tracing.tracer import Tracer

Arguments = dict[str, Any]


class _Function(NamedTuple):
    """A function, and those of its arguments that are not just data."""

    function: Callable[..., Any]
    objects: Arguments

    def copied(self, copier: Copier) -> "_Function":
        live = self.function  # which may be part of an installed package
        function = copier.function(live) if isinstance(live, FunctionType) else copier(live)
        return _Function(function, {name: copier(x) for name, x in self.objects.items()})


class Call:
    """A model function, its arguments, and the labels and `fm.fixed` values that it inherits from a fit.

    Every run but the first is of a copy of the function, with the globals and closures that it had then.
    """

    def __init__(self, function: Any, arguments: Arguments, checked: bool = True) -> None:
        self.function, self.arguments, self._checked = function, arguments, checked
        self.coords: Mapping[str, Any] = {}
        self.fixed: Mapping[str, Any] = {}
        self._code, self._state = self._live().copied(copier := Copier()), copier.state
        self._forget()

    def _forget(self) -> None:
        self._trace: ModelTrace | None = None
        self._error: tuple[Exception, TracebackType | None] | None = None
        #: The values of the unknowns at which the trace was checked.
        self.point: verification.Point = {}
        self._signature: verification.Signature | None = None
        self._opaque = False

    def _live(self) -> _Function:
        return _Function(
            self.function.function, {name: x for name, x in self.arguments.items() if not is_data(x)}
        )

    @classmethod
    def made(cls, function: Any, arguments: Arguments) -> Self:
        """The call that a user makes. The function itself runs at once, and an error waits for first use."""
        call = cls(function, arguments)
        return call.settled(lambda: call._trace_with(call._live()))

    def settled(self, work: Callable[[], Any]) -> Self:
        """This call, after work whose error, if any, is raised when the trace is first needed."""
        try:
            work()
        except Exception as error:
            self._error = error, error.__traceback__
        return self

    @property
    def trace(self) -> ModelTrace:
        if self._error:
            raise self._error[0].with_traceback(self._error[1])
        if self._trace is None:
            self._trace_with(None)
        assert self._trace
        return self._trace

    @property
    def has_trace(self) -> bool:
        return self._trace is not None and not self._error

    def _trace_with(self, code: _Function | None) -> None:
        tracer = run_under(
            lambda: Tracer(self.coords, self.fixed), functools.partial(self.program, code=code)
        )
        self._opaque = self._checked and verification.is_opaque(tracer.trace)
        if self._signature is not None:
            self._refuse_change(tracer.trace)
        elif self._checked:
            self.point = verification.check_against_plain_run(tracer, self.program)
        self._trace = tracer.trace
        if self._opaque:  # which could not be asked later what it gives now
            self._signed()

    def program(self, writable: bool, code: _Function | None = None) -> None:
        """Run the function, on copies that leave the next run alone."""
        function, objects = code or self._code.copied(Copier())
        lent = {name: lend(x, writable) for name, x in (self.arguments | objects).items()}
        current_handler("model").arguments = self.arguments
        bound = inspect.BoundArguments(self.function.signature, lent)
        function(*bound.args, **bound.kwargs)

    def _signed(self) -> verification.Signature | None:
        if self._signature is None and self._trace and self._checked:
            with suppress(Exception):  # the user's own code may fail at the point
                self._signature = verification.signature_of(self._trace, self.point)
        return self._signature

    def _refuse_change(self, trace: ModelTrace) -> None:
        known = self._signed()
        if known is not None and (name := verification.first_change(known, trace, self.point)):
            raise ModelError(
                f"{self.function.name} no longer gives {name} what it gave when the model was made. It reads "
                "something that has changed since, such as a file, an attribute of a module or a class, or a "
                "large global array: pass that as an argument, or set it back"
            )

    def confirm(self) -> None:
        """Refuse to go on unless another run of the function reproduces the trace."""
        trace = self.trace
        self._refuse_change(run_under(lambda: Tracer(trace.coords, trace.fixed), self.program).trace)

    def refresh(self) -> bool:
        """Trace the function's copy if code that the trace calls has changed. Returns whether it did."""
        if not (self._opaque and self._trace and self._signature):
            return False
        if not verification.first_change(self._signature, self._trace, self.point):
            return False
        self._trace_with(None)
        return True

    @property
    def named_arguments(self) -> Arguments:
        """The arguments, with those that the function takes as `**keywords` under their own names."""
        rest = self.function.keywords
        return {**{n: x for n, x in self.arguments.items() if n != rest}, **self.arguments.get(rest, {})}

    def check_names(self, names: Iterable[str]) -> None:
        """Refuse any name that is not among the `named_arguments`."""
        for name in names:
            if name not in (known := self.named_arguments):
                raise ModelError(
                    f"{self.function.name} has no argument {name!r}: choose from {', '.join(known)}"
                )

    def changed(
        self, changes: Mapping[str, Any], coords: Mapping[str, Any], fixed: Mapping[str, Any]
    ) -> Self:
        """A call of the same function with some arguments replaced, and these labels and fixed values."""
        call, rest = copy.copy(self), self.function.keywords
        call.arguments, call.coords, call.fixed = dict(self.arguments), coords, fixed
        for name, value in changes.items():
            if name in self.arguments:
                call.arguments[name] = snapshot(value)
            else:
                call.arguments[rest] = call.arguments[rest] | {name: snapshot(value)}
        objects = {
            name: self._code.objects[name] if x is self.arguments[name] else Copier()(x)
            for name, x in call.arguments.items()
            if (name in self._code.objects if x is self.arguments[name] else not is_data(x))
        }
        call._code = self._code._replace(objects=objects)
        call._forget()
        return call

    def traced_by(self, kind: type[Tracer]) -> Self:
        """The same call, with the trace that another kind of tracer makes of it."""
        call = self.changed({}, self.trace.coords, self.trace.fixed)
        call._trace = run_under(lambda: kind(call.coords, call.fixed), call.program).trace
        call._checked = False
        return call

    def __copy__(self) -> Self:
        call = object.__new__(type(self))
        vars(call).update(vars(self))
        return call

    def __getstate__(self) -> dict[str, Any]:
        """The copy of the function goes along only if the function's surroundings have changed."""
        import cloudpickle

        code = None
        self._live().copied(copier := Copier())
        if copier.state != self._state:
            with suppress(Exception):  # the signature then finds any change that matters
                code = cloudpickle.dumps(self._code)
        error = ModelError(str(self._error[0])) if self._error and self._trace else None
        kept = {name: getattr(self, name) for name in ("coords", "fixed", "point", "_checked")}
        return {
            "made": (self.function, self.arguments),
            "code": code,
            "error": error,
            "_signature": self._signed(),
            **kept,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        Call.__init__(self, *state.pop("made"))
        if code := state.pop("code"):
            with suppress(Exception):
                self._code, self._state = pickle.loads(code), []
        self._error = (error, None) if (error := state.pop("error")) else None
        vars(self).update(state)
