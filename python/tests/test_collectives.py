"""What `torch.distributed`'s collectives compute."""

import functools
import operator

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from jobs import apart, process_group
from scenarios import blocks, every_collective, objects, same, with_gaps
from torch.distributed import ReduceOp

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

INTEGERS = torch.int8, torch.uint8, torch.int32, torch.int64
FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
FP8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz


def every_form():
    for async_op in False, True:
        for place in torch.clone, with_gaps:
            for shape in (2, 3), (0,), (70_001,):
                every_collective(blocks(*shape), place, async_op)
    objects()


@process_group(3)
def test_every_form_on_one_machine(rank):
    every_form()


@process_group(3, environment=apart)
def test_every_form_over_tcp(rank):
    every_form()


@process_group(1)
def test_a_rank_alone(rank):
    every_collective(blocks(5))


@process_group(9)
def test_many_ranks(rank):
    every_collective(blocks(3))


@process_group(3)
def test_every_type_and_operation(rank):
    for dtype in *INTEGERS, *FLOATS, torch.bool, torch.complex64, torch.complex128:
        data = blocks(9, dtype=dtype)
        if not dtype.is_complex:
            every_collective(data)
    exact = blocks(40, dtype=torch.int64)[:, 0] % 3
    expected = {
        ReduceOp.SUM: exact.sum(0),
        ReduceOp.PRODUCT: exact.prod(0),
        ReduceOp.MIN: exact.amin(0),
        ReduceOp.MAX: exact.amax(0),
    }
    for dtype in *INTEGERS, *FLOATS, *FP8, torch.uint32, torch.uint64, torch.bool:
        for op, result in expected.items():
            dist.all_reduce(tensor := exact[rank].to(dtype, copy=True), op)
            same(tensor.double(), result.to(dtype).double())
    dist.all_reduce(tensor := torch.tensor([2**32 - 1 if rank == 1 else 1], dtype=torch.uint32), ReduceOp.MAX)
    assert tensor.item() == 2**32 - 1
    dist.all_reduce(tensor := torch.tensor([3.0 * rank]), ReduceOp.AVG)
    torch.testing.assert_close(tensor, torch.tensor([3.0]))
    for factor in rank + 1.0, torch.tensor([rank + 1.0]):
        dist.all_reduce(tensor := torch.ones(2), dist._make_nccl_premul_sum(factor))
        same(tensor, torch.full((2,), 6.0))
    for dtype in torch.complex64, torch.complex128:
        dist.all_reduce(tensor := torch.tensor([rank + 2j], dtype=dtype))
        dist.reduce_scatter_tensor(part := torch.zeros_like(tensor), tensor.repeat(3))
        assert (tensor.item(), part.item()) == (3 + 6j, 9 + 18j)
    dist.broadcast(tensor := torch.tensor([rank], dtype=torch.int16), 2)
    assert tensor.item() == 2


@process_group(2)
def test_all_to_all_in_place_with_splits_on_one_rank_only(rank):
    tensor, splits = torch.arange(4) + 10 * rank, [2, 2] if rank else None
    dist.all_to_all_single(tensor, tensor, splits, splits)
    same(tensor, torch.tensor([0, 1, 10, 11]) + 2 * rank)


@process_group(3)
def test_bitwise_operations(rank):
    numbers = torch.randint(-(2**31), 2**31, (3, 6), generator=torch.Generator().manual_seed(0))
    for op, fold in (ReduceOp.BAND, operator.and_), (ReduceOp.BOR, operator.or_), (ReduceOp.BXOR, operator.xor):
        for data in numbers, numbers.to(torch.uint8), numbers > 0:
            own, expected = data[rank], functools.reduce(fold, data)
            dist.all_reduce(result := with_gaps(own), op)
            same(result, expected)
            dist.reduce(result := own.clone(), 1, op)
            same(result, expected if rank == 1 else own)
            dist.reduce_scatter_tensor(result := own.new_empty(2), own, op)
            same(result, expected.chunk(3)[rank])
            dist.reduce_scatter(result := own.new_empty(2), list(own.chunk(3)), op)
            same(result, expected.chunk(3)[rank])


@process_group(3)
def test_uneven_lists_and_parts_of_the_output(rank):
    parts = [torch.full((peer + 1,), float(peer)) for peer in range(3)]
    outputs = [torch.zeros_like(part) for part in parts]
    dist.all_gather(outputs, outputs[rank].copy_(parts[rank]))
    same(outputs, parts)
    dist.reduce_scatter(outputs[rank], outputs)
    same(outputs[rank], 3 * parts[rank])
    whole = torch.zeros(3, 2)
    dist.all_gather_into_tensor(whole, whole[rank].fill_(rank))
    same(whole[:, 1], torch.arange(3.0))
    dist.all_reduce(parameter := torch.nn.Parameter(torch.tensor(1.0)))
    assert parameter.item() == 3


@process_group(2)
def test_the_shorthands_of_a_group(rank):
    group, tensor = dist.group.WORLD, torch.tensor([1.0, rank])
    for call, expected in (
        (lambda: group.allreduce([tensor], op=ReduceOp.MAX), [1, 1]),
        (lambda: group.allreduce(tensor), [2, 2]),
        (lambda: group.broadcast(tensor.add_(rank), 1), [3, 3]),
    ):
        assert call().wait() and tensor.tolist() == expected
    with pytest.raises(TypeError, match="takes a list and options"):
        group.reduce(tensor)


@process_group(2)
def test_coalesced_forms(rank):
    inputs = [torch.full((2 * size,), rank + 1.0) for size in (1, 50_000)]
    gathered = [torch.tensor([1.0, 2.0]).repeat_interleave(len(input)) for input in inputs]
    for async_ops in False, True:
        for collective, outputs, expected in (
            (dist.all_gather_into_tensor, [torch.zeros_like(whole) for whole in gathered], gathered),
            (
                dist.reduce_scatter_tensor,
                [input[::2] * 0 for input in inputs],
                [input[::2] * 0 + 3 for input in inputs],
            ),
        ):
            with dist._coalescing_manager(async_ops=async_ops) as manager:
                for output, input in zip(outputs, inputs, strict=True):
                    collective(output, input)
            manager.wait()
            same(outputs, expected)
        tensors = [input.clone() for input in inputs]
        with dist._coalescing_manager(device=torch.device("cpu"), async_ops=async_ops) as manager:
            for tensor in tensors:
                dist.all_reduce(tensor)
        manager.wait()
        assert all(tensor.eq(3).all() for tensor in tensors)
    dist.all_gather_coalesced(lists := [[input * 0 for input in inputs] for _ in range(2)], inputs)
    same(lists, [[input * 0 + peer + 1 for input in inputs] for peer in range(2)])


@process_group(2)
def test_functional_collectives(rank):
    data, name = blocks(4), dist.group.WORLD
    own = data[rank]
    same(functional.all_reduce(own, "max", name) + 0, data.amax(0))
    same(functional.broadcast(own, 1, name) + 0, data[1])
    same(functional.all_gather_tensor(own, 0, name) + 0, data.flatten(0, 1))
    same(functional.reduce_scatter_tensor(own, "sum", 0, name)[0] + 0, data.sum(0)[rank])
    same(functional.all_to_all_single(own, None, None, name) + 0, data[:, rank])
    same([part + 0 for part in functional.all_reduce_coalesced(list(own), "sum", name)], list(data.sum(0)))
    # A result that has not been waited for is a tensor like any other.
    dist.all_reduce(result := functional.all_reduce(own, "sum", name))
    same(result + 0, 2 * data.sum(0))


@process_group(2)
def test_what_only_compiled_programs_call(rank):
    data, operators = blocks(4), torch.ops._c10d_functional
    own, wait = data[rank], operators.wait_tensor
    for group in dist.group.WORLD, dist.new_group(backend="gloo"):
        for name in group.group_name, group:
            operators.all_gather_into_tensor_out(own, 2, name, out=(result := torch.zeros(4, 4)))
            same(wait(result), data.flatten(0, 1))
            operators.reduce_scatter_tensor_out(own, "sum", 2, name, out=(result := torch.zeros(1, 4)))
            same(wait(result)[0], data.sum(0)[rank])
        results = operators.batch_p2p_ops(["isend", "irecv"], [1 - rank] * 2, [0, 0], [own, own * 0], group.group_name)
        same([wait(result) for result in results], [torch.zeros(0), data[1 - rank]])


@process_group(2)
def test_bad_arguments_are_refused_and_leave_the_group_usable(rank):
    ones = torch.ones
    twice, freed = ones(4), ones(2, 2).T
    freed.untyped_storage().resize_(0)
    for cause, call in {
        "needs an output of 4 elements, not 6": lambda: dist.all_gather_into_tensor(ones(6), ones(2)),
        "cannot be shared among 2 ranks": lambda: dist.reduce_scatter_tensor(ones(1), ones(3)),
        "has 3 blocks, and must have 2": lambda: dist.all_gather([ones(1) for _ in range(3)], ones(1)),
        "cannot mix f32 with f64": lambda: dist.all_gather_into_tensor(ones(2).double(), ones(1)),
        "has 4 elements, but its blocks 5": lambda: dist.all_to_all_single(ones(4), ones(4), [2, 2], [2, 3]),
        "cannot have -1 elements": lambda: dist.all_to_all_single(ones(4), ones(4), [2, 2], [5, -1]),
        "overlaps": lambda: dist.all_to_all_single(twice, twice[:], [2, 2], [2, 2]),
        "cannot be split equally": lambda: dist.all_to_all_single(ones(3), ones(3)),
        "pre-multiplied by 0.5": lambda: dist.all_reduce(ones(1).int(), dist._make_nccl_premul_sum(0.5)),
        "overlap partly": lambda: dist.all_gather_into_tensor(twice, twice[1:3], async_op=True),
        "`xor` cannot reduce f32": lambda: dist.all_reduce(ones(1), ReduceOp.BXOR),
        "`avg` cannot reduce bool": lambda: dist.all_reduce(ones(1).bool(), ReduceOp.AVG),
        "cannot reduce this 16-bit type": lambda: dist.all_reduce(ones(1).short()),
        "has no memory": lambda: dist.all_reduce(freed),
        "one is on meta": lambda: dist.all_gather_into_tensor(ones(2), ones(1, device="meta")),
        "only dense tensors": lambda: dist.all_reduce(ones(1).to_sparse()),
        "resolve_neg": lambda: dist.all_reduce(ones(1, dtype=torch.complex64).conj().imag),
        "no backend for tensors on meta": lambda: dist.all_reduce(ones(1, device="meta")),
        "root 2 is not among the 2 ranks": lambda: dist.broadcast(ones(1), group_src=2),
        "peer 2 is not among the 2 ranks": lambda: dist.isend(ones(1), group_dst=2),
    }.items():
        with pytest.raises(ValueError, match=cause):
            call()
    every_collective(blocks(1))
