"""Compiles every Triton kernel, as its launcher calls it, for cards that need not be present."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from starcast.kernels import cuda_gibbs, cuda_ratings, cuda_sgd, proof
from starcast.kernels.interface import TERMS, Draw, Groups, SgdRows, Slopes

TARGET = GPUTarget("cuda", int(sys.argv[1]), 32)


def compile_instead(kernel, *args, grid, warmup, num_warps=4, **named):
    values = dict(zip(kernel.arg_names, args, strict=False)) | named
    constants = {p.name: values[p.name] for p in kernel.params if p.is_constexpr}
    signature = {n: "constexpr" if n in constants else mangle_type(v) for n, v in values.items()}
    compiled = triton.compile(
        ASTSource(kernel, signature, constants), TARGET, {"num_warps": num_warps}
    )
    print(kernel.__name__, len(compiled.asm["cubin"]))


JITFunction.run = compile_instead
index, values, table = torch.arange(4, dtype=torch.int32), torch.ones(4), torch.ones(4, 48)
schedule = cuda_sgd.schedule(index, index, values, (index, index), 0)
for l1, slopes in ((0.0, None), (0.1, Slopes(torch.ones(5, 9), 1.0))):
    side = SgdRows(table, values, torch.ones(4, TERMS), l1)
    cuda_sgd.sgd_pass(schedule, side, side, slopes, (1.0, 0.5), 0)
groups = Groups.of(torch.ones(4, dtype=torch.int64), index, cuda_gibbs.PIECE)
cuda_gibbs.dots(groups, table, table)
cuda_gibbs.update_rows(groups, table, table, values, values, Draw(table, table[0], table, 1.5))
proof.Planted(99, 8, torch.device("cpu")).passes(cuda_ratings)
