"""Train a small language model on real text. Killed and run again, it goes on with the same losses.

The text is the Python language reference that comes with Python, as `help()` shows it, so nothing is
downloaded. It is written once to Parquet and JSON Lines files, which stand in for a corpus.

    python examples/train_language_model.py run --kill-at 70
    python examples/train_language_model.py run --workers 1
"""

import argparse
import json
import os
import signal
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn

import loader as ds

LENGTH, WIDTH, END = 64, 64, 256
SAVE_EVERY = 25


def write_corpus(folder):
    paragraphs = [text for topic in sorted(topics) for text in topics[topic].split("\n\n")]
    prose = [text for text in paragraphs if not text.startswith(" ")]
    indented = [text for text in paragraphs if text.startswith(" ")]
    for number in range(4):
        pq.write_table(pa.table({"text": prose[number::4]}), folder / f"prose-{number}.parquet")
    (folder / "indented.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in indented))


def tokenize(rows):
    return {"ids": [[*text.encode(), END] for text in rows["text"]]}


def pipeline(folder, steps):
    prose = ds.read_parquet(folder / "prose-*.parquet", ["text"]).shuffle().shard().repeat()
    indented = ds.read_jsonl(folder / "indented.jsonl").shuffle().shard().repeat()
    data = ds.mix([prose, indented], [0.7, 0.3]).map_batches(tokenize, 64)
    return data.pack(LENGTH, "ids").batch(16).take(steps)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(END + 1, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, END + 1)

    def forward(self, ids, segment_ids, positions):
        """The loss. A token sees, and predicts, only those of its own paragraph."""
        is_other = segment_ids[:, :, None] != segment_ids[:, None, :]
        hidden = is_other | torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
        logits = self.head(self.layer(self.tokens(ids) + self.positions(positions), hidden))
        goes_on = segment_ids[:, 1:] == segment_ids[:, :-1]
        return nn.functional.cross_entropy(logits[:, :-1][goes_on], ids[:, 1:][goes_on])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the corpus and the checkpoint")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--kill-at", type=int, help="the step after which the process kills itself")
    arguments = parser.parse_args()
    folder, checkpoint = arguments.folder, arguments.folder / "checkpoint.pt"

    ds.config.set_seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, step = Model(), 0
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    if not checkpoint.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_corpus(folder)
    batches = pipeline(folder, arguments.steps).iterator(1, num_workers=arguments.workers, framework="torch")
    parts = {"model": model, "optimizer": optimizer, "data": batches}
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for batch in batches:
        loss = model(**batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        print(f"step {step}: loss {loss.item():.6f}", flush=True)
        if step % SAVE_EVERY == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"step": step, **states}, folder / "unfinished.pt")
            (folder / "unfinished.pt").replace(checkpoint)
        if step == arguments.kill_at:
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
