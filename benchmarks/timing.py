"""Peak memory, and time per gradient from loops of machine code, so that none pays for calls from Python."""

import ctypes
import time
from functools import cache
from pathlib import Path

import numpy as np

#: Calls a C function of up to six word-sized arguments `count` times, or until its status is not 0.
LOOP = """
define i32 @repeat(i64 %count, ptr %function, ptr %a, ptr %b, ptr %c, ptr %d, ptr %e, ptr %f) {
start:
  br label %loop
loop:
  %done = phi i64 [0, %start], [%next, %loop]
  %status = call i32 %function(ptr %a, ptr %b, ptr %c, ptr %d, ptr %e, ptr %f)
  %next = add i64 %done, 1
  %more = icmp ult i64 %next, %count
  %fine = icmp eq i32 %status, 0
  %again = and i1 %more, %fine
  br i1 %again, label %loop, label %end
end:
  ret i32 %status
}
"""


def peak_memory():
    """In bytes. `ru_maxrss` would not do: a process inherits it from its parent."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


@cache
def _engine():
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(LOOP), machine)


def c_loop(address, *arguments):
    """`repeat(count)` for the C function at `address`. Arrays are passed by address."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, *[ctypes.c_void_p] * 7)
    loop = signature(_engine().get_function_address("repeat"))

    def repeat(count):
        words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments]
        if status := loop(count, address, *words, *[0] * (6 - len(words))):
            raise RuntimeError(f"the gradient failed with status {status}")

    return repeat


def seconds_per_call(repeat, batch=0.02, batches=5):
    """The fastest of several batches of calls, each about `batch` seconds long."""

    def seconds(count):
        start = time.perf_counter()
        repeat(count)
        return time.perf_counter() - start

    repeat(1)
    count = 1
    while seconds(count) < batch:
        count *= 2
    return min(seconds(count) for _ in range(batches)) / count
