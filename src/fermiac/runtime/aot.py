"""Numba as an ahead-of-time compiler. Only a cache miss imports this module.

Numba types and lowers each function. LLVM then optimises once, with the whole kernel in view.
"""

import contextlib
import functools
import gc
import inspect
import operator
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import codegen, compiler, cpu, registry, typing
from numba.core import types as numba_types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate
from numba.cpython.builtins import do_minmax
from numba.np.arrayobj import populate_array

from fermiac.runtime import arguments, machine
from fermiac.runtime.arguments import Kind

types: Any = numba_types  # its stubs are incomplete
_TYPING, _TARGET = registry.cpu_target.typing_context, registry.cpu_target.target_context
_WORD = ir.IntType(64)
_WORDS = _WORD.as_pointer()
_SCALARS = {"d": types.float64, "q": types.int64, "Q": types.uint64, "?": types.boolean}
#: Numba's wrappers of libm, which a process without Numba lacks.
_LIBM = {"numba_lgamma": "lgamma", "numba_gamma": "tgamma", "numba_ldexp": "ldexp"}
_SKIPPED_PASSES = "InlineClosureLikes", "NopythonRewrites", "InlineOverloads", "AnnotateTypes"
_RUNTIME_PREFIXES = ("NRT_", "nrt_", "numba", "Py", "_Py", "_ZN")


class _PlainLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The IR of one function, which Numba neither optimises, links nor turns into machine code."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Without the passes for closures and array expressions, which kernels lack, and for annotations."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [x for x in manager.passes if x[0].__name__ not in _SKIPPED_PASSES]
        manager.finalize()
        return [manager]


def _modules_of(library: Any) -> list[Any]:
    """The IR of a function and of all that it calls. Numba would copy each into every one of its callers."""
    libraries = [library]
    for caller in libraries:
        if isinstance(caller, _PlainLibrary):
            libraries += [x for x in dict.fromkeys(caller._linking_libraries) if x not in libraries]
    return [
        x._final_module if isinstance(x, _PlainLibrary) else x._get_module_for_linking() for x in libraries
    ]


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Hold Numba's lock and pause the garbage collector, which would take a tenth of the time."""
    with global_compiler_lock:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


@functools.cache
def _lower(jitted: Any, argument_types: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt = flags.boundscheck = False
    flags.error_model = "numpy"
    flags.forceinline = jitted.inline
    flags.fastmath = cpu.FastMathOptions({"contract", "reassoc", "nsz", "arcp"} if jitted.fastmath else False)
    library = _PlainLibrary(_TARGET.codegen(), jitted.function.__name__)
    own = jitted.function
    function = FunctionType(
        own.__code__, _builtins() | own.__globals__, None, own.__defaults__, own.__closure__
    )
    return compiler.compile_extra(
        _TYPING, _TARGET, function, argument_types, None, flags, {}, library, _Pipeline
    )


@functools.cache
def _builtins() -> dict[str, Any]:
    """`min`, `max` and `int` of numbers as instructions. Numba compiles a whole function for each use."""

    def builtin(least: int, result: Callable[..., Any], emit: Callable[..., Any]) -> Any:
        def resolve(*args: Any) -> Any:
            given = list(map(types.unliteral, args))
            numbers = len(given) >= least and all(isinstance(x, types.Number | types.Boolean) for x in given)
            return typing.signature(result(*given), *given) if numbers else None

        return _Builtin(callable_type(emit, resolve, emit))

    def extreme(beats: Any) -> Any:
        return builtin(
            2, _TYPING.unify_types, lambda context, ir, of, args: do_minmax(context, ir, of.args, args, beats)
        )

    whole = builtin(
        1,
        lambda of: of if isinstance(of, types.Integer) else types.int64,
        lambda context, ir, of, args: context.cast(ir, args[0], of.args[0], of.return_type),
    )
    return {"min": extreme(operator.lt), "max": extreme(operator.gt), "int": whole}


class _Builtin:
    def __init__(self, of: Any) -> None:
        self._numba_type_ = of


def callable_type(key: Any, resolve: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """A Numba function type whose signature comes from `resolve` and whose IR comes from `emit`."""
    members = {"key": key, "generic": lambda _, args, kws: resolve(*args, **kws)}
    lower_builtin(key, types.VarArg(types.Any))(emit)
    _TARGET.refresh()
    return types.Function(type("Template", (AbstractTemplate,), members))


def function_type(jitted: Any) -> Any:
    """The type by which jitted code calls `jitted`."""
    parameters = inspect.signature(jitted.function)

    def resolve(*args: Any, **kws: Any) -> Any:
        given = parameters.bind(*args, **kws).arguments
        argument_types = tuple(
            types.unliteral(given[name]) if name in given else types.Omitted(parameter.default)
            for name, parameter in parameters.parameters.items()
        )
        return _lower(jitted, argument_types).signature.replace(pysig=parameters)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lowered = _lower(jitted, signature.args)
        context.add_linking_libs([lowered.library])
        return context.call_internal(builder, lowered.fndesc, signature, args)

    return callable_type(jitted, resolve, emit)


def call_type() -> Any:
    """The type of `call`."""

    def resolve(*args: Any) -> Any:
        if all(isinstance(arg, types.Array | types.Integer) for arg in args):
            return typing.signature(
                types.int64, *(a if isinstance(a, types.Array) else types.int64 for a in args)
            )
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, *words = (
            context.make_array(of)(context, builder, arg).data if isinstance(of, types.Array) else arg
            for of, arg in zip(signature.args, args, strict=True)
        )
        pointer = ir.FunctionType(_WORD, [word.type for word in words]).as_pointer()
        return builder.call(builder.inttoptr(address, pointer), words)

    return callable_type(call_type, resolve, emit)


def _slot(builder: Any, words: Any, index: int, of: Any = _WORD) -> Any:
    return builder.bitcast(builder.gep(words, [_WORD(index)]), of.as_pointer())


def _read(builder: Any, kind: Kind, words: Any, indices: Iterator[int]) -> tuple[Any, Any]:
    """The Numba type and the value of the argument in the next words."""
    if isinstance(kind, str):
        of = _SCALARS[kind]
        return of, _TARGET.unpack_value(
            builder, of, _slot(builder, words, next(indices), _TARGET.get_data_type(of))
        )
    if arguments.is_tuple(kind):
        items = [_read(builder, item, words, indices) for item in kind[1]]
        of = types.BaseTuple.from_types([item[0] for item in items], kind[0])
        return of, _TARGET.make_tuple(builder, of, [item[1] for item in items])
    of = types.Array(getattr(types, kind[0]), kind[1], "C")
    return of, _read_array(builder, of, builder.load(_slot(builder, words, next(indices), _WORDS)))


def _read_array(builder: Any, of: Any, header: Any) -> Any:
    array = _TARGET.make_array(of)(_TARGET, builder)
    dimensions = builder.load(_slot(builder, header, arguments.DIMENSIONS, _WORDS))
    shape = [builder.load(_slot(builder, dimensions, axis)) for axis in range(of.ndim)]
    itemsize = _WORD(_TARGET.get_abi_sizeof(_TARGET.get_data_type(of.dtype)))
    strides = [functools.reduce(builder.mul, shape[axis + 1 :], itemsize) for axis in range(of.ndim)]
    data = builder.load(_slot(builder, header, arguments.DATA, array.data.type))
    populate_array(array, data, shape, strides, itemsize, meminfo=None)
    return array._getvalue()


def _write(builder: Any, of: Any, value: Any, words: Any, index: int = 0) -> str:
    """Store a result, and return the `struct` codes of its words."""
    of = types.unliteral(of)
    if of == types.none:
        return ""
    if isinstance(of, types.BaseTuple) and all(isinstance(item, types.Number | types.Boolean) for item in of):
        codes = (
            _write(builder, item, builder.extract_value(value, i), words, i) for i, item in enumerate(of)
        )
        return f"({''.join(codes)})"
    if not isinstance(of, types.Integer | types.Float | types.Boolean):
        raise TypeError(f"only None, a number or a flat tuple of numbers can be returned to Python, not {of}")
    code = next(
        (code for code, scalar in _SCALARS.items() if scalar == of),
        "q" if of in types.integer_domain else "d",
    )
    wide = _SCALARS[code]
    slot = _slot(builder, words, index, _TARGET.get_data_type(wide))
    _TARGET.pack_value(builder, wide, _TARGET.cast(builder, value, of, wide), slot)
    return code


def _new_entry(result: Any, parameters: list[Any]) -> Any:
    _TYPING.refresh()
    _TARGET.refresh()
    function = ir.Function(_TARGET.create_module("entry"), ir.FunctionType(result, parameters), "entry")
    return ir.IRBuilder(function.append_basic_block())


def compile_entry(jitted: Any, kind: Kind) -> bytes:
    """A line of result codes, then an object file that exports `failed = entry(arguments, results)`."""
    with _compiling():
        builder = _new_entry(_WORD, [_WORDS, _WORDS])
        words, results = builder.function.args
        indices = iter(range(len(arguments.layout(kind))))
        items = [_read(builder, item, words, indices) for item in kind[1]]
        signature = jitted._numba_type_.templates[0](_TYPING).generic([of for of, _ in items], {})
        lowered = _lower(jitted, signature.args)
        omitted = [None] * (len(signature.args) - len(items))
        values = [value for _, value in items] + omitted
        status, result = _TARGET.call_internal_no_propagate(builder, lowered.fndesc, signature, values)
        codes = _write(builder, signature.return_type, result, results)
        builder.ret(builder.zext(status.is_error, _WORD))
        return codes.encode() + b"\n" + _link(builder.module, lowered)


def compile_scalar(jitted: Any) -> bytes:
    """An object file that exports `void entry(double, ..., double *out)`."""
    with _compiling():
        inputs = jitted.function.__code__.co_argcount - 1
        argument_types = (*[types.float64] * inputs, types.CPointer(types.float64))
        builder = _new_entry(ir.VoidType(), [_TARGET.get_value_type(of) for of in argument_types])
        lowered = _lower(jitted, argument_types)
        _TARGET.call_internal_no_propagate(builder, lowered.fndesc, lowered.signature, builder.function.args)
        builder.ret_void()
        return _link(builder.module, lowered)


def _link(entry: Any, lowered: Any) -> bytes:
    module = llvm.parse_assembly(str(entry))
    for part in _modules_of(lowered.library):
        module.link_in(part, preserve=True)
    # Numba bakes addresses of this process, such as those of large constant arrays, into "dynamic globals".
    baked = any(symbol.name.startswith("numba.dynamic.globals") for symbol in module.global_variables)
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name != "entry" and not symbol.is_declaration:
            symbol.linkage = "internal"
    module.verify()
    _optimise(module)
    needs = [
        name for name in machine.imports(module) if name.startswith(_RUNTIME_PREFIXES) and name not in _LIBM
    ]
    if needs or baked:
        raise TypeError(
            f"{lowered.fndesc.qualname} needs Numba's runtime ({', '.join(needs) or 'a global array'}): "
            "use loops and the math module, and pass arrays as arguments"
        )
    text = str(module)
    for wrapper, name in _LIBM.items():
        text = text.replace(f"@{wrapper}(", f"@{name}(")
    return machine.assemble(text)


def _optimise(module: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = True
    options.loop_unrolling = False  # it slows compilation, and kernels have short loops
    builder = llvm.create_pass_builder(machine.target_machine(2), options)
    builder.getModulePassManager().run(module, builder)
