"""Just enough of a GPU PyTorch, over the virtual GPU's driver: tensors, streams, events and graphs."""

import contextlib
import ctypes
import os
import types

import numpy as np
import torch

# CUDA's names, and HIP's where they are not the same but for the prefix.
HIP_NAMES = {
    "MemAlloc_v2": "Malloc",
    "StreamCreate": "StreamCreateWithFlags",
    "EventCreate": "EventCreateWithFlags",
    "StreamBeginCapture_v2": "StreamBeginCapture",
    "GraphInstantiateWithFlags": "GraphInstantiate",
}
NON_BLOCKING, NO_TIMING, ANY_DIRECTION, THREAD_LOCAL = 1, 2, 4, 1

is_there = "VGPU_KERNELS" in os.environ
state = types.SimpleNamespace()


def status(name, *arguments):
    function = getattr(state.driver, f"cu{name}" if state.vendor == "cuda" else f"hip{HIP_NAMES.get(name, name)}")
    return function(*[ctypes.c_void_p(argument) for argument in arguments])


def call(name, *arguments):
    assert status(name, *arguments) == 0, name


def make(name, *arguments):
    made = ctypes.c_void_p()
    call(name, ctypes.addressof(made), *arguments)
    return made.value


class Event:
    def __init__(self, stream):
        self.handle = make("EventCreate", NO_TIMING)
        call("EventRecord", self.handle, stream.cuda_stream)

    def query(self):
        return status("EventQuery", self.handle) == 0


class Stream:
    def __init__(self, device=None):
        self.device, self.cuda_stream = state.device, make("StreamCreate", NON_BLOCKING)

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        call("StreamWaitEvent", self.cuda_stream, event.handle, 0)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self):
        call("StreamSynchronize", self.cuda_stream)


@contextlib.contextmanager
def current(stream):
    before, state.stream = state.stream, stream
    yield
    state.stream = before


def capture(body):
    """Returns a function that replays what `body` has put into the current stream."""
    stream, graph = state.stream.cuda_stream, ctypes.c_void_p()
    call("StreamBeginCapture_v2", stream, THREAD_LOCAL)
    body()
    call("StreamEndCapture", stream, ctypes.addressof(graph))
    runnable = make("GraphInstantiateWithFlags", graph.value, 0, 0, 0)
    return lambda: call("GraphLaunch", runnable, stream)


class Tensor(torch.Tensor):
    """Dense, in the GPU's memory. Its copies go into the current stream, and only that is waited for."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cpu = False
    device = property(lambda _: state.device)

    def __new__(cls, values):
        tensor = torch.Tensor._make_subclass(cls, torch.empty_like(values, device="meta"))
        tensor.address, tensor.recorded = make("MemAlloc_v2", max(values.nbytes, 1)), []
        return tensor.copy_(values)

    def __init__(self, values):
        pass

    def data_ptr(self):
        return self.address

    def get_device(self):
        return state.device.index

    def record_stream(self, stream):
        self.recorded.append(stream)

    def detach(self):
        return self

    def copy_(self, values):
        values = values.contiguous()
        self._copy(self.address, values.data_ptr())
        return self

    def cpu(self):
        values = torch.empty(self.shape, dtype=self.dtype)
        self._copy(values.data_ptr(), self.address)
        return values

    def _copy(self, to, source):
        if self.nbytes:
            direction = [ANY_DIRECTION] * (state.vendor == "hip")
            call("MemcpyAsync", to, source, self.nbytes, *direction, state.stream.cuda_stream)
        state.stream.synchronize()

    def __dlpack_device__(self):
        return {"cuda": 2, "hip": 10}[state.vendor], state.device.index

    def __dlpack__(self, stream, max_version):
        """NumPy describes the memory, and never touches it."""
        self.consumer = stream
        memory = (ctypes.c_char * self.nbytes).from_address(self.address)
        return np.frombuffer(memory, torch.empty(0, dtype=self.dtype).numpy().dtype).__dlpack__(max_version=max_version)


def install(vendor, ordinal):
    """In a rank's own process."""
    state.vendor, state.device = vendor, torch.device("cuda", ordinal)
    state.driver = ctypes.CDLL({"cuda": "libcuda.so.1", "hip": "libamdhip64.so"}[vendor])
    if vendor == "cuda":
        call("Init", 0)
        call("CtxSetCurrent", make("DevicePrimaryCtxRetain", ordinal))
    else:
        call("SetDevice", ordinal)
        torch.version.hip = "virtual"
    state.stream = Stream()
    torch.cuda.device_count, torch.cuda.current_stream = lambda: 2, lambda _: state.stream
    torch.cuda.Stream, torch.cuda.stream = Stream, current
