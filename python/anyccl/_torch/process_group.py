"""The collectives of `torch.distributed.ProcessGroup`, each as a call of the library's."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .core import Core
from .work import Work

_NAMES = {"PRODUCT": "prod", "BAND": "and", "BOR": "or", "BXOR": "xor", "PREMUL_SUM": "premul"}
# By the hash of a `ReduceOp`, which is its number and the quickest way to that.
_OPS = {int(op): _NAMES.get(name, name.lower()) for name, op in dist.ReduceOp.RedOpType.__members__.items()}


def _one(tensors: list[Any]) -> Any:
    if type(tensors) is not list and not isinstance(tensors, tuple):
        raise TypeError("this method of anyccl's groups takes a list and options; call torch.distributed's function")
    if len(tensors) != 1:
        raise ValueError(f"a rank gives one tensor or one list of them, not {len(tensors)}")
    return tensors[0]


def _reduction(name: str, input: Any, output: Tensor, options: Any, root: int = 0) -> Any:
    if options is None:
        return name, input, output, "sum", root, None
    op = options.reduceOp
    fold = _OPS[hash(op)]
    if fold != "premul":
        return name, input, output, fold, root, None
    factor = op.__getstate__()[1]
    if not isinstance(factor, Tensor):
        if not (output.is_floating_point() or output.is_complex() or factor == int(factor)):
            raise ValueError(f"a sum of {output.dtype} cannot be pre-multiplied by {factor}")
        factor = torch.full((1,), factor, dtype=output.dtype, device=output.device)
    return name, input, output, "sum", root, factor


def _move(name: str, input: Any, output: Any, root: int = 0) -> Any:
    return name, input, output, "sum", root, None


def _in_rows(tensor: Tensor, rows: list[int], ranks: int) -> Any:
    """Equal splits are spelt out too: a rank that leaves them out cannot know whether its peers do."""
    if rows:
        if tensor.dim() == 1:
            return tensor, rows
        row = math.prod(tensor.shape[1:])
        return tensor, [split * row for split in rows]
    count = tensor.numel()
    if count % ranks:
        raise ValueError(f"{count} elements cannot be split equally among {ranks} ranks")
    return tensor, [count // ranks] * ranks


class ProcessGroup(Core):
    def _shorthand(self, name: str, *arguments: Any, **named: Any) -> Any:
        """PyTorch's own method makes a list and options of them, and calls this class's again."""
        return getattr(dist.ProcessGroup, name)(self, *arguments, **named)

    def allreduce(self, tensors: Any, opts: Any = None, *timeout: Any, **named: Any) -> Any:
        if named or type(opts) is not dist.AllreduceOptions:
            return self._shorthand("allreduce", tensors, *([] if opts is None else [opts]), *timeout, **named)
        tensor = _one(tensors)
        return self._call(_reduction("all_reduce", tensor, tensor, opts), tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Work:
        return self._call([_reduction("all_reduce", tensor, tensor, opts) for tensor in tensors], tensors, opts)

    def reduce(self, tensors: list[Tensor], opts: Any = None) -> Work:
        tensor = _one(tensors)
        return self._call(_reduction("reduce", tensor, tensor, opts, opts.rootRank if opts else 0), tensors, opts)

    def broadcast(self, tensors: Any, opts: Any = None, *timeout: Any, **named: Any) -> Any:
        if named or type(opts) is not dist.BroadcastOptions:
            return self._shorthand("broadcast", tensors, *([] if opts is None else [opts]), *timeout, **named)
        tensor = _one(tensors)
        return self._call(_move("broadcast", tensor, tensor, opts.rootRank), tensors, opts)

    def allgather(self, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], opts: Any = None) -> Work:
        outputs = _one(output_tensors)
        return self._call(_move("all_gather", _one(input_tensors), outputs), outputs, opts)

    def allgather_coalesced(self, output_lists: list[list[Tensor]], input_list: list[Tensor], opts: Any = None) -> Work:
        """There is a list of outputs for each rank."""
        pairs = zip(input_list, zip(*output_lists, strict=True), strict=True)
        calls = [_move("all_gather", input, list(outputs)) for input, outputs in pairs]
        return self._call(calls, [output for outputs in output_lists for output in outputs], opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._call(_move("all_gather", input, output), [output], opts)

    def all_gather_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        return self._call([_move("all_gather", *pair) for pair in zip(inputs, outputs, strict=True)], outputs, opts)

    def reduce_scatter(self, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], opts: Any = None) -> Work:
        return self._call(
            _reduction("reduce_scatter", _one(input_tensors), _one(output_tensors), opts), output_tensors, opts
        )

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._call(_reduction("reduce_scatter", input, output, opts), [output], opts)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        pairs = zip(inputs, outputs, strict=True)
        return self._call([_reduction("reduce_scatter", input, output, opts) for input, output in pairs], outputs, opts)

    def gather(self, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], opts: Any = None) -> Work:
        outputs = _one(output_tensors) if output_tensors else []
        call = _move("gather", _one(input_tensors), outputs, opts.rootRank if opts else 0)
        return self._call(call, outputs or input_tensors, opts)

    def scatter(self, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], opts: Any = None) -> Work:
        inputs = _one(input_tensors) if input_tensors else []
        return self._call(
            _move("scatter", inputs, _one(output_tensors), opts.rootRank if opts else 0), output_tensors, opts
        )

    def alltoall(self, output_tensors: list[Tensor], input_tensors: list[Tensor], opts: Any = None) -> Work:
        return self._call(_move("all_to_all", list(input_tensors), list(output_tensors)), output_tensors, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        opts: Any = None,
    ) -> Work:
        # What arrives must not overwrite what has yet to leave.
        sent = _in_rows(input.detach().clone() if input is output else input, input_split_sizes, self._size)
        call = _move("all_to_all", sent, _in_rows(output, output_split_sizes, self._size))
        return self._call(call, [output], opts)

    def barrier(self, opts: Any = None) -> Work:
        return self._barrier(opts)

    def send(self, tensors: list[Tensor], dstRank: int, tag: int = 0) -> Work:
        return self._transfer("send", _one(tensors), dstRank, tag)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int = 0) -> Work:
        return self._transfer("recv", _one(tensors), srcRank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        return self._transfer("recv", _one(tensors), None, tag)

    # Their names before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
