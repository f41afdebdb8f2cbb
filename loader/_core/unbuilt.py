"""Errors for the MindSpore names that this library does not have."""

from __future__ import annotations

import sys
from collections.abc import Mapping


class NotBuiltError(AttributeError, NotImplementedError):
    """A MindSpore name that is not built. As an AttributeError it keeps `hasattr` honest."""


def not_built(owner: str, name: str, advice: Mapping[str, str]) -> AttributeError:
    """Build the error that `owner`'s `__getattr__` raises for `name`."""
    if name in advice:
        return NotBuiltError(f"{owner}.{name} is part of MindSpore but is not built here. {advice[name]}")
    return AttributeError(f"{owner!r} has no attribute {name!r}")


class ExplainingFinder:
    """An import hook that explains a name which is not built. Python would drop an AttributeError's text.

    Python asks it last, for a name that a package lacks. A plain module takes part by having a `__path__`.
    """

    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> None:
        """Raise for a name of MindSpore's that is not built, and find nothing."""
        parent, _, name = fullname.rpartition(".")
        if not fullname.startswith("loader."):
            return
        try:
            getattr(sys.modules.get(parent), name)
        except NotBuiltError as error:
            raise ModuleNotFoundError(str(error)) from None
        except AttributeError:
            pass


sys.meta_path.append(ExplainingFinder)

_DATASETS = """
    AGNews AmazonReview CLUE CMUArctic Caltech101 Caltech256 CelebA Cityscapes CoNLL2000 DBpedia DIV2K
    EMnist EnWik9 FakeImage Flickr Flowers102 Food101 GTZAN IMDB IWSLT2016 IWSLT2017 KITTI KMnist LFW LJSpeech
    LSUN LibriTTS Multi30k OBSMind Omniglot PennTreebank PhotoTour Places365 QMnist RenderedSST2 SB SBU SQuAD
    SST2 STL10 SUN397 SVHN Semeion SogouNews SpeechCommands Tedlium UDPOS USPS WIDERFace WikiText
    YahooAnswers YelpReview YesNo
"""

_OPERATORS = """
    AudioBase BucketBatchByLength Filter Mappable PaddedBatch Project Rename Shuffle Skip Source Take
    TextBase Transfer UnionBase VisionBase Zip
"""

TOP_LEVEL = {
    **{f"{name}Dataset": "Use Dataset as the type, and its methods." for name in _OPERATORS.split()},
    **{
        f"{name}Dataset": "Read the files in a class of your own, with GeneratorDataset."
        for name in _DATASETS.split()
    },
    **dict.fromkeys(("DSCallback", "WaitedDSCallback", "callback"), "Use set_epoch() or BatchInfo."),
    **dict.fromkeys(("serialize", "deserialize", "show", "compare"), "Use dataset.explain()."),
    **dict.fromkeys(
        ("DebugHook", "debug"), "Use config.set_debug_mode(True) and a map() that looks at the row."
    ),
    "audio": "Pass MindSpore's own audio operations to map(), or call an audio library there.",
    "core": "Use config.",
    **dict.fromkeys(("utils", "LineReader"), "Use TextFileDataset to read lines."),
    "dataloader": "Use loader.torch.DataLoader.",
    **{name: f"Use config.{name}()." for name in ("get_seed", "set_seed")},
    "sync_wait_for_dataset": "Use your framework's barrier.",
}

DATASET = {
    **dict.fromkeys(("send", "recv"), "Use to_device()."),
    **dict.fromkeys(
        ("sync_wait", "sync_update"),
        "Use a stage with python_multiprocessing=False, which shares the trainer's state.",
    ),
    "build_sentencepiece_vocab": "Use the sentencepiece package, and call it in map().",
    **dict.fromkeys(("to_json", "is_shuffled", "is_sharded", "num_parallel_workers"), "Use explain()."),
    "source_len": "Use get_dataset_size().",
    "parent": "A dataset may feed several, so it knows only its children.",
}

CONFIG = {
    "load": "Call the setters.",
    "set_sending_batches": "Use dataset.take(count).",
    **dict.fromkeys(("get_dynamic_shape", "set_dynamic_shape"), "Shapes may always vary."),
    **dict.fromkeys(("get_video_backend", "set_video_backend"), "Call a video library in map()."),
}
