"""From a numba function to machine code that needs neither numba nor Python."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_F = TypeVar("_F", bound=Callable[..., Any])
# Without numba's runtime, arrays have no reference counts, over which threads would otherwise contend.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "boundscheck": False}


@contextmanager
def _without_debugging() -> Iterator[None]:
    """`NUMBA_BOUNDSCHECK` and `NUMBA_DISABLE_JIT` are meant for the user's own functions, but override our options."""
    config: Any = numba.config
    config.reload_config()  # or compiling would, if the variables have changed
    before = config.BOUNDSCHECK, config.DISABLE_JIT
    config.BOUNDSCHECK, config.DISABLE_JIT = None, 0
    try:
        yield
    finally:
        config.BOUNDSCHECK, config.DISABLE_JIT = before


def kernel(function: _F, **options: Any) -> _F:
    with _without_debugging():
        return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS, **options)(function)


def inlined(function: _F) -> _F:
    return kernel(function, forceinline=True)


def arithmetic(function: _F) -> _F:
    """An inlined kernel that may multiply and add in one step."""
    return kernel(function, forceinline=True, fastmath={"contract"})


def reassociating(function: _F) -> _F:
    """A kernel whose sums may be reordered, so that they run in vectors."""
    return kernel(function, fastmath={"reassoc", "contract"})


@intrinsic
def square_root(typing_context: Any, x: Any) -> Any:
    """The CPU's instruction, where numba would call the C library."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.module.declare_intrinsic("llvm.sqrt", [args[0].type]), args)

    return x(x), generate


@_without_debugging()
def machine_code(name: str, args: tuple[Any, ...], symbol: str, machine: llvm.TargetMachine) -> bytes:
    """Return an object file with `int64 symbol(int64 *words)`, which takes what `Kernels.call` makes of `args`."""
    module_name, _, function_name = name.rpartition(".")
    function = getattr(importlib.import_module(module_name), function_name)
    unpack = _unpacker(_type_of(args))
    entry = numba.cfunc(types.int64(types.CPointer(types.int64)), **_OPTIONS)(lambda words: function(*unpack(words)))
    module = llvm.parse_assembly(entry.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == entry.native_name:
            value.name = symbol
        elif not value.is_declaration and not value.name.startswith("llvm."):
            value.linkage = "internal"  # lets LLVM see that nothing raises, and drop the calls into Python
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    declared = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    foreign = [needed for needed in declared if not needed.startswith("llvm.")]
    if foreign:
        raise RuntimeError(f"with numba {numba.__version__}, the kernel {name} needs {', '.join(foreign)}")
    return machine.emit_object(module)


def _type_of(value: Any) -> types.Type:
    if isinstance(value, np.ndarray):
        return types.Array(numba.from_dtype(value.dtype), value.ndim, "C")
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(item) for item in value], type(value))
    return types.int64


def _unpacker(arguments: types.Type) -> Any:
    """Return an intrinsic that builds arguments of these types from words: numbers, addresses and shapes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words: Iterator[Any] = (
            builder.load(builder.gep(args[0], [context.get_constant(types.intp, i)])) for i in count()
        )

        def build(kind: types.Type) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [build(item) for item in kind])
            if not isinstance(kind, types.Array):
                return next(words)
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(next(words), array.data.type)
            shape = [next(words) for _ in range(kind.ndim)]
            size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
            strides = [builder.mul(size, shape[1]), size] if kind.ndim == 2 else [size]
            populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
            return array._getvalue()

        return build(arguments)

    return intrinsic(lambda typing_context, words: (arguments(words), generate))
