"""What the workers run. It is apart from the tests so that they need not import pytest."""

import ctypes
import os
import random
import signal
import time

import numpy as np
import psutil

import loader as ds
from tests.processes import first_time


class Tiles:
    """Rows large enough for the object store. `fault` is called at row `at`."""

    def __init__(self, length=24, fault=None, at=13, seconds=0.0):
        self.length, self.fault, self.at, self.seconds = length, fault, at, seconds

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if self.fault is not None and index == self.at:
            self.fault()
        time.sleep(self.seconds)
        return np.full((128, 128), index, np.float32), index


class Whereabouts(Tiles):
    """Each row says which worker made it, and on which node: the far one has mounts of its own."""

    def __getitem__(self, index):
        time.sleep(self.seconds)
        info = ds.get_worker_info()
        return f"{info.id}/{info.num_workers}", os.readlink("/proc/self/ns/mnt")


def dataset(source, workers=2, shuffle=False):
    return ds.GeneratorDataset(source, ["data", "index"], num_parallel_workers=workers, shuffle=shuffle)


def jitter(data):
    return data + np.float32(random.random() + np.random.rand())


def divide_by_zero():
    return 1 / 0


def segfault():
    ctypes.string_at(0)


def hang_holding_the_interpreter_lock():
    while True:
        ctypes.PyDLL(None).sleep(600)


def signal_own_actor(number=signal.SIGKILL):
    scheduler = psutil.Process().parent()
    scheduler.parent().send_signal(number)
    time.sleep(600)


def once(flag, fault, *arguments):
    if first_time(flag):
        fault(*arguments)
