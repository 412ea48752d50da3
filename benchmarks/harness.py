"""Timing, comparing and reporting, and the data that the groups share."""

import time

import numpy as np

from loclm_xp._backend import to_numpy

SHAPES = ("normal", "uniform", "clustered", "tied", "heavy")
FAILURES = []


def data(rows, columns, shape="normal", seed=0):
    """Return x, and y = sin(2 x0) + mean(x^2) / 2 + noise."""
    random, size = np.random.default_rng(seed), (rows, columns)
    match shape:
        case "normal":
            x = random.normal(size=size)
        case "uniform":
            x = random.uniform(-2, 2, size)
        case "clustered":
            centers = np.random.default_rng(1).normal(size=(12, columns)) * 2
            x = centers[random.integers(12, size=rows)] + 0.2 * random.normal(size=size)
        case "tied":
            x = random.normal(size=size).round(2 if columns < 3 else 1)
        case "heavy":
            x = random.standard_t(3, size)
    return x, np.sin(2 * x[:, 0]) + (x**2).mean(axis=1) / 2 + 0.3 * random.normal(size=rows)


def timed(call, patience=2.0):
    """Return the best warm time of a call, and its result. A slow call is repeated only once."""
    times = []
    while len(times) < 2 or (sum(times[1:]) < patience and len(times) < 200):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def once(call):
    """Time a peer that has nothing to warm up and takes many seconds."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def gap(ours, theirs, y, average=False):
    """Return the largest, or the root-mean-square, difference in units of sd(y)."""
    difference = np.abs(to_numpy(ours) - to_numpy(theirs)) / to_numpy(y).std()
    return np.sqrt(np.mean(difference**2)) if average else difference.max()


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def report(name, ours, peer=None, theirs=None, difference=None, allowed=1e-8, note=""):
    line = f"  {name:<52}{duration(ours):>9}"
    if peer:
        line += f"   {peer} {duration(theirs)}, {theirs / ours:.3g}x"
    if difference is not None:
        line += f"   gap {difference:.1e}"
        if not difference <= allowed:
            FAILURES.append(name)
            line += " TOO LARGE"
    print(f"{line}   {note}".rstrip(), flush=True)
