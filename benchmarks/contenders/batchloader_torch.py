"""The PyTorch contender's program with one import changed, and no tuning."""

from benchmarks.contenders.pytorch import epochs_of
from benchmarks.model import Contender


def epochs(job):
    from loader.torch import DataLoader

    yield from epochs_of(DataLoader, job, collate="default", prefetch=None)


CONTENDERS = [Contender("loader.torch", epochs, role="ours", imports=("loader.torch",))]
