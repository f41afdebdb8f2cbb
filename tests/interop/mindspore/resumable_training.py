"""A training program that saves after every step. `python resumable_training.py [STEP]` is killed at STEP."""

import json
import os
import signal
import sys
from pathlib import Path

import mindspore
import numpy as np
from mindspore import nn
from mindspore.train import Callback, Model

import loader.mindspore as ds

EPOCHS = 3


class Save(Callback):
    def __init__(self, last_step):
        self.last_step = last_step

    def on_train_step_end(self, context):
        arguments = context.original_args()
        with open("steps.txt", "a") as log:
            print(arguments.cur_epoch_num, arguments.train_dataset_element[0].asnumpy().tolist(), file=log)
        state = json.dumps(arguments.train_dataset.state_dict())
        mindspore.save_checkpoint(arguments.train_network, "last.ckpt", append_dict={"data": state})
        if arguments.cur_step_num == self.last_step:
            os.kill(os.getpid(), signal.SIGKILL)


def train(last_step=None):
    mindspore.set_seed(4)
    columns = {"x": np.arange(22, dtype=np.float32)[:, None], "y": np.arange(22, dtype=np.int32) % 2}
    data = ds.NumpySlicesDataset(columns, num_parallel_workers=2)
    data = data.map(lambda x: x + np.float32(np.random.normal()), "x").batch(4)
    network = nn.Dense(1, 2)
    optimizer = nn.Momentum(network.trainable_params(), 0.01, 0.9)
    model, first_epoch = Model(network, nn.CrossEntropyLoss(), optimizer), 0
    if Path("last.ckpt").exists():
        saved = mindspore.load_checkpoint("last.ckpt")
        state = json.loads(saved.pop("data"))
        mindspore.load_param_into_net(model.train_network, saved)
        data.load_state_dict(state)
        first_epoch = state["epoch"]
    model.train(EPOCHS, data, Save(last_step), initial_epoch=first_epoch)
    return network.weight.asnumpy().tolist()


if __name__ == "__main__":
    print(train(*map(int, sys.argv[1:])))
