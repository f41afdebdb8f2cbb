"""What a job, a task and a byte cost on Ray, in CPU time.

Run it as `python -m benchmarks.ray_sandbox python -m benchmarks.ray_costs`.
"""

import os
import time

import numpy as np

import loader as ds
from benchmarks.host import family
from benchmarks.workloads.on_ray import two_nodes
from loader import executors
from loader._execution.results import TaskResult
from workers.executor import Options

SECONDS = 3
JOBS_IN_FLIGHT = 3
MANY_TASKS = 32
MANY_BYTES = 32 << 20


class Blank:
    """Each task returns as many bytes as it says, and does no work."""

    def start(self, worker_id, worker_count):
        self.block = np.ones(MANY_BYTES, np.uint8)

    def run(self, nbytes, status):
        return TaskResult([[self.block[:nbytes], np.arange(32)]])


def cpu_seconds(far_node):
    def used(processes):
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    far = far_node.processes()
    near = [process for process in family(os.getpid())[1:] if process not in far]
    return np.array([time.process_time(), used(near), used(far)])


def cost_of_job(executor, far_node, tasks):
    """The CPU seconds of the trainer process, of Ray on its node, and of the worker's node."""

    def run(seconds):
        tickets = [executor.submit(tasks) for _ in range(JOBS_IN_FLIGHT)]
        count, end = 0, time.perf_counter() + seconds
        while tickets:
            executor.collect([tickets.pop(0)])
            count += 1
            if time.perf_counter() < end:
                tickets.append(executor.submit(tasks))
        return count

    run(SECONDS / 2)
    before = cpu_seconds(far_node)
    count = run(SECONDS)
    return (cpu_seconds(far_node) - before) / count


def main():
    with two_nodes(cpus=1) as far_node:
        executor = executors.launcher(ds.RayOptions())(Blank(), Options(size=1), print)
        single, many, large = (
            cost_of_job(executor, far_node, tasks) for tasks in ([64], [64] * MANY_TASKS, [MANY_BYTES])
        )
        executor.close()
    task = (many - single) / (MANY_TASKS - 1)
    costs = {"job": single - task, "task": task, "MB": (large - single) / (MANY_BYTES / 1e6)}
    print("| CPU time, in ms | Trainer process | Ray on the trainer's node | The worker's node |")
    print("|---|---|---|---|")
    for unit, seconds in costs.items():
        print(f"| Per {unit} |", " | ".join(f"{1000 * max(0, part):.2f}" for part in seconds), "|")


if __name__ == "__main__":
    main()
