import json
import sys

import fastokens
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import processors

import loader as ds
from loader._operators.scan import sizing
from tests.items.corpora import plain, run
from tests.tokens.samples import KINDS, PARAGRAPHS, random_texts, tokenizer


def ids_of(data, workers=0):
    return [row["ids"].tolist() for row in run(data, workers=workers)[0]]


def write_lines(path, texts):
    path.write_text("".join(json.dumps({"n": n, "text": text}) + "\n" for n, text in enumerate(texts)))
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_the_ids_are_the_references(kind, tmp_path):
    texts, reference = random_texts(1000) + PARAGRAPHS[:200], tokenizer(kind)
    wanted = [[*reference.encode(text).ids, 0] for text in texts]
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", row_group_size=300)
    data = ds.read_parquet(tmp_path / "a.parquet").tokenize(reference)
    assert ("Hugging Face" if kind == "wordpiece" else "by fastokens") in data.explain()
    assert len(data) == len(texts)
    assert ids_of(data, workers=2) == wanted
    assert ids_of(ds.from_items(texts).tokenize(reference)) == wanted


def test_a_backend_that_differs_on_the_sample_is_not_used_and_states_do_not_mind(monkeypatch, tmp_path):
    rows = ds.read_jsonl(write_lines(tmp_path / "a.jsonl", PARAGRAPHS[:50])).shuffle(seed=0)
    fast = rows.tokenize(tokenizer()).pack(16, "ids")
    wanted, state = run(fast)[0][20:], run(fast, steps=20)[1]
    other = fastokens.Tokenizer.from_json_str(tokenizer("llama3").to_str())
    monkeypatch.setattr(fastokens, "Tokenizer", type("Wrong", (), {"from_json_str": lambda _: other}))
    slow = rows.tokenize(tokenizer()).pack(16, "ids")
    assert "Hugging Face" in slow.explain()
    assert plain(run(slow, state)[0]) == plain(wanted)


@pytest.mark.parametrize(
    "change", [{"tokenizer": lambda: tokenizer(size=501)}, {"eos": lambda: 2}, {"to": lambda: "other"}]
)
def test_a_state_is_refused_by_another_tokenizer(change):
    rows = ds.from_items(PARAGRAPHS[:9])
    _, state = run(rows.tokenize(tokenizer()), steps=2)
    with pytest.raises(ValueError, match="pipeline"):
        run(
            rows.tokenize(**{"tokenizer": tokenizer(), **{key: make() for key, make in change.items()}}),
            state,
        )


def test_the_end_token():
    rules = tokenizer()
    plain_ids, rows = rules.encode("a b").ids, ds.from_items(["a b"])
    assert ids_of(rows.tokenize(rules, eos=None)) == [plain_ids]
    assert ids_of(rows.tokenize(rules, eos=7)) == [[*plain_ids, 7]]
    rules.post_processor = processors.TemplateProcessing("$A <|im_end|>", special_tokens=[("<|im_end|>", 2)])
    for eos in ("auto", 2, None):
        assert ids_of(rows.tokenize(rules, eos=eos)) == [[*plain_ids, 2]]
    rules = tokenizer()
    rules.add_special_tokens(["</s>"])
    with pytest.raises(ValueError, match="Pass its id as eos"):
        rows.tokenize(rules)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tokenizer_config.json", {"eos_token": "<|im_end|>"}),
        ("special_tokens_map.json", {"eos_token": {"content": "<|im_end|>"}}),
        ("config.json", {"eos_token_id": 2}),
    ],
)
def test_the_end_token_is_found_beside_the_file(name, settings, tmp_path):
    tokenizer().save(str(tmp_path / "tokenizer.json"))
    (tmp_path / name).write_text(json.dumps(settings), "utf-8-sig")
    for given in (tmp_path, str(tmp_path / "tokenizer.json")):
        assert ids_of(ds.from_items([""]).tokenize(given)) == [[2]]


def test_a_tokenizers_truncation_and_padding_are_off_and_it_is_left_as_it_was():
    rules, texts = tokenizer(), ["a", PARAGRAPHS[1]]
    wanted = [rules.encode(text).ids for text in texts]
    rules.enable_truncation(4)
    rules.enable_padding(length=4)
    before = rules.to_str()
    assert ids_of(ds.from_items(texts).tokenize(rules, eos=None)) == wanted
    assert rules.to_str() == before


def test_special_tokens_in_the_text_are_split_if_the_tokenizer_says_so():
    rules = tokenizer()
    rules.encode_special_tokens = True
    (ids,) = ids_of(ds.from_items(["<|endoftext|>"]).tokenize(rules, eos=None))
    assert ids == rules.encode("<|endoftext|>").ids != [0]


def test_named_columns_and_spawned_workers():
    ds.config.set_multiprocessing_start_method("spawn")
    rows = ds.NumpySlicesDataset({"line": ["a b", "the"], "n": [0, 1]}, shuffle=False)
    data = rows.tokenize(tokenizer(), "line")
    assert data.get_col_names() == ["ids", "n"]
    assert ids_of(data, workers=1) == [[*tokenizer().encode(text).ids, 0] for text in ["a b", "the"]]


def test_other_keys_are_kept_and_ids_may_be_changed_in_place(tmp_path):
    def zeroed(row):
        row["ids"][:] = 0
        return row

    data = ds.read_jsonl(write_lines(tmp_path / "a.jsonl", ["a", "b"])).tokenize(tokenizer()).map(zeroed)
    assert plain(run(data)[0]) == [{"n": n, "ids": ("int32", [0, 0])} for n in range(2)]


@pytest.mark.parametrize(
    ("bad", "cause"), [(None, "must be a str"), (["a"], "must be a str"), ("\ud83d", "surr")]
)
@pytest.mark.parametrize("through_a_map", [False, True])
def test_a_bad_text_follows_the_error_mode(bad, cause, through_a_map, tmp_path):
    rows = ds.read_jsonl(write_lines(tmp_path / "a.jsonl", ["a", "b", bad, "c"]))
    data = (rows.map(dict) if through_a_map else rows).tokenize(tokenizer())
    with data.iterator(num_workers=0) as iterator:
        assert [next(iterator)["n"], next(iterator)["n"]] == [0, 1]
        with pytest.raises(ds.DatasetError, match=f"(?s)tokenize.*line 3 of .*a.jsonl.*{cause}"):
            next(iterator)
    for mode, wanted in [(ds.ErrorSamplesMode.SKIP, [0, 1, 3]), (ds.ErrorSamplesMode.REPLACE, [0, 1, 1, 3])]:
        ds.config.set_error_samples_mode(mode)
        assert [row["n"] for row in run(data)[0]] == wanted


@pytest.mark.usefixtures("small_buffers")
@pytest.mark.parametrize("kind", ["gpt2", "wordpiece"])
def test_the_same_batches_for_any_workers_and_after_any_resume(kind, tmp_path):
    paths = [
        write_lines(tmp_path / f"{n}.jsonl", [text[:40] for text in PARAGRAPHS[n:30:3]]) for n in range(3)
    ]
    parts = [ds.read_jsonl(files).shuffle(seed=0).repeat(2) for files in (paths[:2], paths[2])]
    data = (
        ds.mix(parts, [2, 1], stop="last").tokenize(tokenizer(kind)).pack(32, "ids").batch(3).for_causal_lm()
    )
    wanted = plain(run(data)[0])
    assert plain(run(data, workers=2)[0]) == wanted
    for steps in range(1, len(wanted), 3):
        assert plain(run(data, run(data, steps=steps)[1])[0]) == wanted[steps:]


def test_what_is_refused_when_it_is_built(tmp_path, monkeypatch):
    rows, dropping = ds.from_items(["a"]), tokenizer()
    dropping.model.dropout = 0.1
    (tmp_path / "other.json").write_text("{}")
    for arguments, kind, message in [
        ({"tokenizer": tmp_path / "tokenizer.json"}, FileNotFoundError, "no tokenizer at"),
        ({"tokenizer": tmp_path}, FileNotFoundError, "has no tokenizer.json"),
        ({"tokenizer": tmp_path / "other.json"}, ValueError, "is not a tokenizer.json"),
        ({"tokenizer": np.array}, TypeError, "fast Hugging Face tokenizer"),
        ({"tokenizer": dropping}, ValueError, "dropout"),
        ({"tokenizer": tokenizer(), "eos": "</s>"}, ValueError, "eos must be"),
    ]:
        with pytest.raises(kind, match=message):
            rows.tokenize(**arguments)
    with pytest.raises(ValueError, match="before batch"):
        rows.batch(2).tokenize(tokenizer())
    monkeypatch.setitem(sys.modules, "fastokens", None)
    with pytest.raises(ImportError, match="'tokens' extra"):
        rows.tokenize(tokenizer())


def test_a_corpus_is_tokenized_by_the_worker_that_reads_it(tmp_path):
    rows = ds.read_jsonl(write_lines(tmp_path / "a.jsonl", ["a"])).shuffle().repeat()
    for kind, barriers in [("gpt2", 1), ("wordpiece", 2)]:
        assert rows.tokenize(tokenizer(kind)).pack(4, "ids").explain().count("-- barrier") == barriers


def test_a_run_goes_on_without_the_rows_of_a_bad_batch(tmp_path):
    texts = [f"text {n}" for n in range(60)]
    path = write_lines(tmp_path / "a.jsonl", texts)

    def pipeline(step):
        rows = step(ds.read_jsonl(path).shuffle(seed=0).repeat(2))
        return rows.tokenize(tokenizer()).pack(16, "ids", method="best_fit").batch(2).for_causal_lm()

    with pipeline(lambda rows: rows).iterator(num_workers=0) as batches:
        next(batches)
        state = batches.state_dict()
        next(batches)
        places = set(batches.origins())
    bad = {texts[row] for _, row in places}
    with pipeline(lambda rows: rows.filter(lambda text: text not in bad, "text")).iterator(1) as batches:
        batches.load_state_dict(state, strict=False)
        later = {place for _ in batches for place in batches.origins()}
    assert places and later == {(str(path), row) for row in range(60)} - places


def test_a_shuffle_holds_few_ids_since_a_resume_tokenizes_them_again(monkeypatch, tmp_path):
    monkeypatch.setattr(sizing, "MEMORY_BYTES", 4 << 20)
    path = write_lines(tmp_path / "a.jsonl", ["the cat sat " * 100] * 50)
    data = ds.read_jsonl([path] * 200).shuffle().tokenize(tokenizer()).pack(1024, "ids").batch(16)
    with data.iterator(num_workers=0) as batches:
        held = max(batches.stats().buffered_bytes for _ in batches)
    assert 1 << 20 <= held < 2 << 20
