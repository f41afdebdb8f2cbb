"""The PyTorch contender's program with one import changed, and no tuning."""

from collections import defaultdict

from benchmarks.contenders.pytorch import epochs_of
from benchmarks.model import Contender

TARGETS = defaultdict(lambda: 1.0, {"tiny-rows": 2.0, "large-batches": 2.0, "ocr-collator": 2.0})


def epochs(job):
    from loader.torch import DataLoader

    yield from epochs_of(DataLoader, job, collate="default", prefetch=None)


CONTENDERS = [
    Contender("loader.torch", epochs, role="ours", imports=("loader.torch",), rival="PyTorch", target=TARGETS)
]
