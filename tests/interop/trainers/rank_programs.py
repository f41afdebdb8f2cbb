"""Programs whose ranks must agree on their data. Each records what it saw with `run.step`."""

import itertools
import json
import os
import random
from pathlib import Path

import accelerate
import lightning
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from transformers import Trainer, TrainingArguments

import loader as ds
from loader._execution import job, team
from loader.torch import TrainerMixin


def rows_in(batches):
    return [row for batch in batches for row in batch.tolist()]


def write_corpus(run, sizes):
    if not run.rank:
        for number, size in enumerate(sizes):
            rows = (
                {"n": 1000 * number + n, "ids": [1 + (n + k) % 15 for k in range(n % 9)]} for n in range(size)
            )
            Path(f"{number}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if run.ranks > 1:
        dist.barrier()


def hurry():
    job.GRACE_SECONDS = team.GRACE_SECONDS = 1.5


def seeded_apart(run, how):
    (torch.manual_seed if how == "torch" else ds.config.set_seed)(42 + run.rank)
    train, held_out = ds.from_items(range(60)).split([0.8, 0.2])
    batches = train.shuffle().shard().batch(4)
    for _ in range(2):
        run.step(rows_in(batches.iterator(num_workers=0)), sorted(held_out.iterator(num_workers=0)))


def built_before_the_group(run):
    dist.destroy_process_group()
    del os.environ["RANK"], os.environ["WORLD_SIZE"]
    loader = ds.from_items(range(60)).shuffle().shard().batch(5).to_torch(num_workers=0)
    steps_alone = len(loader)
    dist.init_process_group("gloo", f"file://{os.getcwd()}/later", rank=run.rank, world_size=run.ranks)
    run.step(rows_in(loader), steps_alone, len(loader))


def one_rank_alone(run, steps):
    hurry()
    data = ds.from_items(range(60)).shuffle().shard().filter(lambda n: n >= 0).batch(5)
    for _ in range(2):
        if not run.rank:
            list(itertools.islice(data.iterator(num_workers=0), steps))
        dist.barrier()
        seen = []
        for batch in data.iterator(num_workers=0):
            dist.barrier()
            seen += batch.tolist()
        run.step(seen)


def refused(run, what):
    hurry()
    write_corpus(run, [5, 5])
    data = (
        ds.from_items(range(8))
        if what == "no shard"
        else ds.read_jsonl(["0.jsonl", "1.jsonl"][: 1 + run.rank]).shard()
    )
    try:
        next(iter(data.to_torch(num_workers=0)))
    except ValueError as error:
        run.step(str(error))
    dist.barrier()


def uneven(run, even):
    write_corpus(run, [40, 7, 21])

    def build():
        data = ds.read_jsonl("*.jsonl").shuffle(seed=0).shard(even=even)
        data = data.filter(lambda row: row["n"] % 4 > 2 * run.rank - 1 and random.random() < 0.9)
        return data.map(lambda row: row["n"]).batch(2).iterator(num_workers=0)

    ds.config.set_seed(0)
    batches = build()
    for _ in range(2):
        seen, states = [], []
        for batch in batches:
            dist.barrier()
            seen.append(batch.tolist())
            states.append(batches.state_dict())
        resumed = build()
        resumed.load_state_dict(states[-3])
        run.step(seen, [batch.tolist() for batch in resumed])


def in_a_mesh(run, how):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp_shard", "tp"))
    if how == "accelerate":
        accelerate.Accelerator(cpu=True).state.device_mesh = mesh
    torch.manual_seed(run.rank)
    data = ds.from_items(range(40)).shuffle().shard(group=mesh["dp_shard"] if how == "group" else None)
    data = data.filter(lambda n: random.random() < 0.8).map(lambda n: n + random.random())
    run.step(rows_in(data.batch(4).to_torch(num_workers=0)))


def language_model(run, steps):
    """A global batch of 8 packed rows, saved and loaded by torch.distributed.checkpoint."""
    write_corpus(run, [60, 25, 40, 30])
    torch.manual_seed(0)
    parts = {name: ds.read_jsonl(name).shuffle().shard().repeat() for name in ("[01].jsonl", "[23].jsonl")}
    data = ds.mix(parts, [2, 1], by="ids").filter(lambda row: row["n"] % 7).pack(12, "ids")
    batches = data.batch(8 // run.ranks).take(steps).iterator(framework="torch", num_workers=1)
    model = torch.nn.Sequential(torch.nn.Embedding(16, 8), torch.nn.Linear(8, 16)).double()
    trained = torch.nn.parallel.DistributedDataParallel(model) if run.ranks > 1 else model
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    if run.resume:
        dcp.load({"model": model, "data": batches}, checkpoint_id=run.resume)
    for step, batch in enumerate(batches, 1):
        ids = batch["ids"]
        loss = torch.nn.functional.cross_entropy(trained(ids[:, :-1]).mT, ids[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.step(loss.item())
        if step == run.save:
            dcp.save({"model": model, "data": batches}, checkpoint_id="saved")
            run.has_saved = True


class Probe(torch.nn.Linear):
    def forward(self, x, labels):
        logits = super().forward(x.float()[:, None])
        return {"loss": logits.mean(), "logits": logits}


class MixedIn(TrainerMixin, Trainer): ...


class Validated(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def validation_step(self, batch):
        self.seen += batch["labels"].tolist()


def evaluated(run, trainer, rows, even, filtered):
    data = ds.from_items([{"x": n, "labels": n} for n in range(rows)]).shard(even=even)
    loader = (data.filter(lambda row: row["x"] % 6) if filtered else data).batch(2).to_torch(num_workers=0)
    seen = []
    if trainer == "accelerate":
        accelerator = accelerate.Accelerator(cpu=True)
        seen = rows_in(
            accelerator.gather_for_metrics(batch["labels"]) for batch in accelerator.prepare(loader)
        )
    elif trainer == "transformers":
        options = TrainingArguments(".", use_cpu=True, ddp_backend="gloo", report_to=[])
        evaluator = MixedIn(
            Probe(1, 1), options, compute_metrics=lambda p: seen.extend(p.label_ids.tolist()) or {}
        )
        evaluator.evaluate(loader)
    else:
        model, lists = Validated(), [None] * run.ranks
        options = {"logger": False, "enable_progress_bar": False}
        lightning.Trainer(accelerator="cpu", devices=run.ranks, strategy="ddp", **options).validate(
            model, loader
        )
        dist.all_gather_object(lists, model.seen)
        seen = list(itertools.chain(*lists))
    run.step(sorted(seen))


def torch_seeded(run):
    for seed in (0, 0, 1):
        data = ds.from_items(range(30)).shuffle().map(lambda n: n + random.random()).batch(10)
        loader = data.to_torch(num_workers=0)
        torch.manual_seed(seed)
        run.step(rows_in(loader), *(rows_in(data.batch(1).take(1).iterator(num_workers=0)) for _ in range(2)))
