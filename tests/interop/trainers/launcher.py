"""Runs training programs in processes of their own, which are forked so that the frameworks load once."""

import gc
import json
import multiprocessing
import os
import sys

os.environ.update(
    HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1"
)

import torch

from tests.interop.trainers import programs, rank_programs


def run_rank(rank, request):
    os.chdir(request["folder"])
    os.dup2(os.open("output", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    os.dup2(1, 2)
    if (ranks := request["ranks"]) > 1:
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks)
        )
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1")  # unused, since the ranks meet in a file
        torch.distributed.init_process_group(
            "gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=ranks
        )
    program = getattr(programs, request["program"], None) or getattr(rank_programs, request["program"])
    program(programs.Run(rank, ranks, **request["run"]), **request["options"])


if __name__ == "__main__":
    gc.freeze()  # Accelerate collects garbage at each start, which would copy every page of the frameworks.
    for line in sys.stdin:
        request = json.loads(line)
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=run_rank, args=(rank, request)) for rank in range(request["ranks"])]
        for process in processes:
            process.start()
        for process in processes:
            process.join(50)
            process.kill()
        print(json.dumps([process.exitcode for process in processes]), flush=True)
