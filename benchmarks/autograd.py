"""forward and backward in x, y and the queries, 20,000 x 8, against plain PyTorch."""

import torch

from loclm_xp import loclm

from .harness import data, gap, once, report, timed
from .peers import plain_torch


def gradients(predict, rows=20_000):
    """Return the gradients of the summed squares of what `predict` yields."""
    inputs = [
        torch.tensor(a, requires_grad=True) for a in (*data(rows, 8), data(rows, 8, seed=1)[0])
    ]
    for part in predict(*inputs):
        part.square().sum().backward()
    return torch.cat([tensor.grad.flatten() for tensor in inputs])


def ours(x, y, queries):
    yield loclm(x, y).predict(queries)


def run():
    seconds, result = timed(lambda: gradients(ours))
    # Small chunks suit a CPU's cache, and a backward pass for each keeps its memory bounded.
    peer, theirs = once(lambda: gradients(lambda *inputs: plain_torch(*inputs, 0.75, chunk=16)))
    report(
        "forward and backward", seconds, "plain PyTorch", peer, gap(result, theirs, theirs), 1e-6
    )
