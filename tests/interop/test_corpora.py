"""Item pipelines with Hugging Face's datasets, tokenizers and collators, and under real DDP."""

import json
import subprocess
import sys

import datasets
import numpy as np
import pytest
import tokenizers
import torch
import transformers

import loader as ds
from tests.interop.examples import FOLDER
from tests.items.corpora import corpus

TEXTS = ["a b c", "b", "c c a b a", "a a"]


@pytest.fixture(scope="module")
def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "a": 1, "b": 2, "c": 3}, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")


def test_a_tokenizer_and_a_collator_work_unchanged(tokenizer):
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    expected = collator([tokenizer(text) for text in TEXTS])
    texts = ds.from_items(datasets.Dataset.from_dict({"text": TEXTS}))
    by_row = texts.map(lambda row: tokenizer(row["text"]))
    by_batch = texts.map_batches(lambda rows: tokenizer(rows["text"]), 3)
    for data in (by_row, by_batch):
        (batch,) = data.batch(4, collate_fn=collator).iterator(1, num_workers=2)
        assert type(batch) is type(expected) and batch.keys() == expected.keys()
        assert all(torch.equal(batch[key], expected[key]) for key in expected)
        (padded,) = data.padded_batch(4).iterator(1, framework="torch")
        assert torch.equal(padded["input_ids"], expected["input_ids"])
        (packed,) = data.pack(11, "input_ids")
        assert packed["input_ids"].tolist() == [1, 2, 3, 2, 3, 3, 1, 2, 1, 1, 1]


def test_a_hugging_face_dataset_is_read_a_batch_at_a_time():
    rows = datasets.Dataset.from_dict({"text": TEXTS}).with_transform(
        lambda rows: {**rows, "of": [len(rows["text"])] * 4}
    )
    (batch,) = ds.from_items(rows).batch(4)
    assert (batch["text"], batch["of"].tolist()) == (TEXTS, [4] * 4)


def test_a_framework_gets_the_numbers_and_leaves_the_text():
    rows = [{"x": torch.ones(2), "ids": [1, 2], "text": "a", "pair": (1.5, None)}] * 2
    (batch,) = ds.from_items(rows).batch(2).iterator(1, framework="torch")
    assert batch["text"] == ["a", "a"] and batch["pair"][1] == [None, None]
    assert [value.shape for value in (batch["x"], batch["ids"], batch["pair"][0])] == [(2, 2), (2, 2), (2,)]
    assert all(isinstance(value, torch.Tensor) for value in (batch["x"], batch["ids"], batch["pair"][0]))


TRAINER = """
import json, sys
import torch, torch.distributed as dist
import loader as ds

folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", init_method=f"file://{folder}/group", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
known = ds.read_parquet(f"{folder}/*.parquet").shuffle().shard().batch(4)
unknown = ds.read_jsonl(f"{folder}/*.gz").shuffle().shard().repeat().batch(4).take(7)
seen = []
for data in (known, unknown):
    seen.append([])
    for batch in data.iterator(1, num_workers=1, framework="torch"):
        model(batch["n"].float()[:, None]).sum().backward()  # hangs unless the other rank takes this step too
        seen[-1] += batch["n"].tolist()
dist.barrier()
dist.destroy_process_group()
print(json.dumps(seen))
"""


def test_two_ddp_processes_take_equal_steps_over_one_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for kind in ("parquet", "gzip"):
        corpus(kind, tmp_path, [41])
    command = [sys.executable, "-c", TRAINER, str(tmp_path)]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE) for rank in "01"]
    try:
        known, unknown = zip(*(json.loads(rank.communicate(timeout=100)[0]) for rank in ranks), strict=True)
    finally:
        for rank in ranks:
            rank.kill()
    assert list(map(len, known)) == [21, 21] and set(np.concatenate(known)) == set(range(41))
    assert not set(known[0]) & set(known[1])
    assert list(map(len, unknown)) == [28, 28]
    assert sorted(unknown[0][:21] + unknown[1][:20]) == list(range(41))


@pytest.mark.timeout(300)  # it imports Transformers three times
def test_the_language_model_goes_on_with_the_same_losses_after_a_kill(tmp_path):
    def losses(folder, *options):
        command = [
            sys.executable,
            FOLDER / "train_language_model.py",
            tmp_path / folder,
            "--steps=60",
            *options,
        ]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()

    unbroken = losses("unbroken")
    assert len(unbroken) == 60 and float(unbroken[-1].split()[-1]) < 0.8 * float(unbroken[0].split()[-1])
    assert losses("killed", "--kill-at=33") == unbroken[:33]
    assert losses("killed", "--workers=1") == unbroken[25:]
