"""Calling kernels. numba compiles each once, and later processes load its machine code without importing numba.

That import and numba's own cache would take a second and 80 MB more in every command, which is more than most
scorings need. The price is that a kernel can neither allocate nor raise.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from tab_bench.abx.kernels import kernel_cache
from tab_bench.abx.kernels.layout import CPU_FEATURES
from tab_bench.fileio.packed import digest

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)  # releases the GIL
_loaded: dict[tuple[Any, ...], Callable[[Any], int]] = {}
_loading = threading.Lock()


def call(name: str, *args: Any) -> int:
    """Run the kernel `module.function` on whole numbers, C-contiguous arrays and named tuples of these."""
    words: list[int] = []
    key = (name, *_flatten(args, words))
    if key not in _loaded:
        with _loading:
            if key not in _loaded:
                _loaded[key] = _load(key, args)
    return _loaded[key]((ctypes.c_int64 * len(words))(*words))


def _flatten(values: Iterable[Any], words: list[int]) -> list[str]:
    """Append each number, and each array's address and shape, to `words`. Return their types."""
    kinds = []
    for value in values:
        if isinstance(value, np.ndarray):
            assert value.flags.c_contiguous
            words += (value.ctypes.data, *value.shape)
            kinds.append(value.dtype.str * value.ndim)
        elif isinstance(value, tuple):
            kinds += _flatten(value, words)
        else:
            words.append(value)
    return kinds


def _load(key: tuple[Any, ...], args: tuple[Any, ...]) -> Callable[[Any], int]:
    symbol = f"{key[0]}.{digest(f'{key} {_build()}'.encode())}"
    if not (code := kernel_cache.load(symbol)):
        _say("Compiling ABX kernels for this CPU, which takes some seconds. Later runs reuse them.")
        from tab_bench.abx.kernels.compiler import machine_code

        if not kernel_cache.save(symbol, code := machine_code(key[0], args, symbol, _machine())):
            _say("No cache folder can be written, so every run compiles. Set NUMBA_CACHE_DIR to one that can.")
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return _Entry(_engine().get_function_address(symbol))


@cache
def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@cache
def _build() -> str:
    """Return all that the machine code depends on."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{digest(sources)} {llvmlite.__version__} {llvm.get_process_triple()} {CPU_FEATURES}"


def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), CPU_FEATURES, opt=3, jit=True)


@cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
