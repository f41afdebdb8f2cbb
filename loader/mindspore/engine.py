"""The public names, under the paths that programs written for MindSpore import, such as `engine.datasets`."""

from loader._core.module_paths import add_engine_paths
from loader.sources.base import SourceDataset

add_engine_paths(__name__, "loader.mindspore", SourceDataset=SourceDataset)
