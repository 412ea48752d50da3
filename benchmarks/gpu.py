"""fit and predict on a CUDA GPU, n = queries = 100,000, against plain PyTorch and KeOps."""

from importlib.util import find_spec

import torch

from loclm_xp import loclm

from .harness import data, gap, report, timed
from .headline import with_factors
from .peers import keops_gaussian, plain_torch

CHECKED = 500  # queries that are compared with NumPy's results


def finished(call):
    def wait():
        result = call()
        torch.cuda.synchronize()
        return result

    return timed(wait)


def run(rows=100_000, device="cuda"):
    print(" ", torch.cuda.get_device_name())
    variants = {
        "": {},
        ', dtype="float32"': {"dtype": "float32"},
        ', engine="array"': {"engine": "array"},
    }
    compare("8 columns", *data(rows, 8), {}, variants, device)
    compare("3 columns", *data(rows, 3), {}, {"": {}}, device)
    compare("32 columns", *data(rows, 32), {}, {"": {}}, device)
    compare("6 columns and 2 factors", *with_factors(rows), {"factors": [6, 7]}, {"": {}}, device)

    x, y = (torch.tensor(array, device=device) for array in data(rows, 8))
    ours, result = finished(lambda: loclm(x, y, tau=2.0).predict(x))
    if find_spec("pykeops"):
        peer, theirs = finished(lambda: keops_gaussian(x, y, x, 2.0))
        report("8 columns, tau 2", ours, "KeOps", peer, gap(result, theirs, y))
    else:
        report("8 columns, tau 2", ours, note="KeOps is not installed")

    x, y = (torch.tensor(array, device=device) for array in data(10 * rows, 8))
    torch.cuda.reset_peak_memory_stats()
    seconds = finished(lambda: loclm(x, y).predict(x))[0]
    report(
        f"{len(x):,} x 8", seconds, note=f"peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"
    )


def compare(name, x, y, options, variants, device):
    on_host = loclm(x, y, **options)
    expected = on_host.predict(x[:CHECKED])
    design, response = torch.tensor(on_host.x, device=device), torch.tensor(y, device=device)
    chunk = 512 if design.shape[1] < 12 else 128  # it holds chunk x rows x columns
    peer, theirs = finished(
        lambda: torch.cat([*plain_torch(design, response, design, 0.75, chunk)])
    )
    torch.cuda.empty_cache()
    if not options:  # the plain version scales dummies too, which is another distance
        report(f"{name}, plain PyTorch", peer, difference=gap(theirs[:CHECKED], expected, y))
    libraries = {"torch": lambda array: torch.tensor(array, device=device)}
    if find_spec("cupy"):
        import cupy

        libraries["cupy"] = cupy.asarray
    for library, move in libraries.items():
        a, b = move(x), move(y)
        for label, extra in variants.items():
            ours, result = finished(
                lambda a=a, b=b, extra=extra: loclm(a, b, **options, **extra).predict(a)
            )
            difference, allowed = (
                gap(result[:CHECKED], expected, y),
                1e-3 if "32" in label else 1e-8,
            )
            report(f"{name}, {library}{label}", ours, "plain PyTorch", peer, difference, allowed)
