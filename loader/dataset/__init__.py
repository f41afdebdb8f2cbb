"""`Dataset`: its operators, its getters, and the ways to iterate or save it."""

from loader.dataset.operators import (
    BatchDataset,
    ConcatDataset,
    Dataset,
    MapDataset,
    RepeatDataset,
    SampledDataset,
    zip_datasets,
)

__all__ = [
    "BatchDataset",
    "ConcatDataset",
    "Dataset",
    "MapDataset",
    "RepeatDataset",
    "SampledDataset",
    "zip_datasets",
]
