"""Train a small language model on real text. Killed and run again, it goes on with the same losses.

The text is the Python language reference that comes with Python, as `help()` shows it, so nothing is
downloaded. It is written once to Parquet and JSON Lines files, which stand in for a corpus, beside a small
tokenizer. For a real run, give `tokenize` a model's name, such as "openai-community/gpt2".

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
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM

import loader as ds

LENGTH, WIDTH, VOCABULARY = 64, 64, 512
SAVE_EVERY = 25


def write_corpus(folder):
    paragraphs = [text for topic in sorted(topics) for text in topics[topic].split("\n\n")]
    prose = [text for text in paragraphs if not text.startswith(" ")]
    indented = [text for text in paragraphs if text.startswith(" ")]
    for number in range(4):
        pq.write_table(pa.table({"text": prose[number::4]}), folder / f"prose-{number}.parquet")
    (folder / "indented.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in indented))
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        paragraphs, VOCABULARY, special_tokens=["<|endoftext|>"], show_progress=False
    )
    tokenizer.save(str(folder / "tokenizer.json"))


def pipeline(folder, steps):
    prose = ds.read_parquet(folder / "prose-*.parquet", ["text"]).shuffle().shard().repeat()
    indented = ds.read_jsonl(folder / "indented.jsonl").shuffle().shard().repeat()
    data = ds.mix([prose, indented], [0.7, 0.3]).tokenize(folder / "tokenizer.json")
    return data.pack(LENGTH, "ids").batch(16).for_causal_lm().take(steps)


def small_model():
    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_hidden_layers": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, num_attention_heads=1, **sizes))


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
    model, step = small_model(), 0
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
        loss = model(**batch).loss  # a token sees, and predicts, only those of its own paragraph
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
