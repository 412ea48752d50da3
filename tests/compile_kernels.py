"""Compile the Triton kernels for a GPU that need not be here: python compile_kernels.py 90

The engine's own launchers are called on CPU tensors, so that each kernel is specialised exactly
as it would be in use. Nothing is run.
"""

import sys

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from loclm_xp._geometry.kernels import KERNELS
from loclm_xp._local.links import Link
from loclm_xp._moments.engines import triton as engine
from loclm_xp._moments.engines.base import (
    ERROR,
    GAIN,
    HIT,
    PULL,
    WEIGHT,
    Features,
    Linking,
    Pairs,
    Weighting,
)


class AbsentGpu:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(self, *arguments, warmup, run=triton.JITFunction.run, **options):
    kernel = run(self, *arguments, warmup=True, **options)
    assert kernel.asm["cubin"]
    assert kernel.metadata.shared <= 99 * 1024, kernel.metadata
    print(kernel.name)


triton.runtime.driver.set_active(AbsentGpu())
triton.JITFunction.run = compile_only
# Every row of the table of tiles, every kernel, and sizes of 1, which Triton makes constants.
for dtype, columns, queries, rows, features, kernel, power in [
    (torch.float64, 8, 100, 1000, 54, "tricube", 1),
    (torch.float64, 32, 64, 1024, 594, "gaussian", 2),
    (torch.float64, 1, 1, 1, 5, "bisquare", 1),
    (torch.float32, 3, 100, 1000, 20, "triangular", 1),
][: None if sys.argv[1] == "90" else 2]:
    q, x = torch.zeros(columns, 1, queries, dtype=dtype), torch.zeros(columns, 1, rows, dtype=dtype)
    slots, distances = np.zeros(features, int), engine._Distances(*engine._factors(q, x))
    engine.weighted_sums(
        q,
        x,
        Weighting(KERNELS[kernel], q[:1], q[0], power),
        Features(x, x[0], slots, slots, slots, q if power == 2 else None),
    )
    if queries == 100 and sys.argv[1] == "90":
        linking = Linking(Link.LOGIT if columns == 8 else Link.SIGN, x[0], q[0], 9)
        weighting = Weighting(KERNELS[kernel], q[:1], q[0], power)
        engine.weighted_sums(q, x, weighting, Features(x, x[0], slots, slots, slots, q, linking))
    distances.survey(q[0], q[0], collect=kernel != "gaussian")
    engine._least(*distances)
    if (queries == 100 and dtype == torch.float64) or queries == 1:
        weighting = Weighting(KERNELS[kernel], q[:1], q[0], 1)
        anchors = q[[0, 0]]
        pairs = Pairs(q, x, weighting, [q] * 3, [x] * 3, x[0], x[0], q[0], anchors, anchors)
        pairs = pairs._replace(link=Link.LOG if queries == 100 else None)
        engine.gradient_sums(
            pairs,
            [(PULL, x), (HIT, x)],
            [(kind, q) for kind in (PULL, GAIN, ERROR, WEIGHT)[:queries]],
        )
