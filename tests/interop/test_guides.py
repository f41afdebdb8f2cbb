"""The manual's programs that need PyTorch, which `tests/test_docs.py` leaves out."""

import socket

import pytest
from tokenizers import ByteLevelBPETokenizer

from tests.manual import pages_for, run_page, script_of

TOKENIZER = "openai-community/gpt2"


def write_tokenizer(folder):
    """A small tokenizer, in a folder that is found in place of the model of that name."""
    folder.mkdir(parents=True)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(["Very good"], 300, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    place = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", *place]


@pytest.mark.parametrize("page", pages_for("torch"), ids=lambda page: page.name)
def test_the_program_runs(page, tmp_path):
    script = script_of(page)
    if TOKENIZER in script:
        write_tokenizer(tmp_path / TOKENIZER)
    run_page(page, tmp_path, torchrun() if "init_process_group" in script else ())
