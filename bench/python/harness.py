"""harness.h for Python. A program gives `serve` a function that turns a step into a call without arguments."""

import ctypes
import itertools
import os
import time
import traceback
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char, c_double, c_size_t, c_void_p

MAX_RANKS = 16
# Rewriting a smaller input would cost the interpreter's time, and hardly change the call's.
REWRITTEN_BYTES = 4096

native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libharness.so"))
native.bench_rewrite.argtypes = [c_void_p]


class Step(ctypes.Structure):
    _fields_ = [
        *[(name, c_void_p) for name in ("action", "input", "output")],
        *[(name, c_size_t) for name in ("inputs", "outputs", "count", "root", "element")],
        ("call", c_char * 32),
        *[(name, c_size_t * MAX_RANKS) for name in ("sends", "receives", "origins")],
    ]

    def arrays(self, of_bytes):
        """The input and the output. They are one object for a call in place."""

        def array(address, count):
            return of_bytes((c_char * (max(count, 1) * self.element)).from_address(address))[:count]

        if self.input == self.output:
            return (array(self.input, max(self.inputs, self.outputs)),) * 2
        return array(self.input, self.inputs), array(self.output, self.outputs)


def blocks(array, counts):
    """Those that are not empty, each with its rank."""
    ends = enumerate(itertools.accumulate(counts))
    return [(array[end - counts[rank] : end], rank) for rank, end in ends if counts[rank]]


def callback(*signature):
    """ctypes would print an exception and carry on."""

    def wrap(function):
        def fatal(*arguments):
            try:
                return function(*arguments)
            except BaseException:  # noqa: BLE001  The process ends.
                traceback.print_exc()
                os._exit(1)

        return ctypes.cast(CFUNCTYPE(*signature)(fatal), c_void_p)

    return wrap


def serve(call_of, progress=None):
    calls = []

    @callback(c_void_p, POINTER(Step), c_size_t)
    def prepare(pointer, index):
        step = pointer.contents
        is_large = step.inputs * step.element > REWRITTEN_BYTES
        calls[index:] = [(call_of(step), is_large and ctypes.addressof(step))]

    @callback(None, c_size_t, c_size_t, c_size_t, c_bool, POINTER(c_double))
    def loop(first, count, repeats, rewrites, span):
        work = [(call, rewrites and step) for call, step in calls[first : first + count]] * repeats
        begin = time.monotonic_ns()
        for call, step in work:
            if step:
                native.bench_rewrite(step)
            call()
        span[1], span[0] = time.monotonic_ns() / 1e3, begin / 1e3

    progress = progress and callback(None)(progress)
    native.bench_serve((c_void_p * 5)(prepare, None, None, progress, loop))
