"""Train a small network on handwritten digits with MindSpore's `Model`.

The digits are the copy of the UCI "Optical Recognition of Handwritten Digits" data (E. Alpaydin and
C. Kaynak) that comes with scikit-learn, so nothing is downloaded.
"""

import mindspore
import numpy as np
from mindspore import nn
from mindspore.train import LossMonitor, Model
from sklearn.datasets import load_digits

import loader.mindspore as ds

EPOCHS = 10


def add_noise(image):
    return image + np.random.normal(0, 0.1, image.shape).astype(np.float32)


def main():
    mindspore.set_seed(0)
    mindspore.set_context(mode=mindspore.GRAPH_MODE)

    digits = load_digits()
    columns = {"image": (digits.data / 16).astype(np.float32), "label": digits.target.astype(np.int32)}
    train, test = ds.NumpySlicesDataset(columns, shuffle=False).split([0.8, 0.2])
    train = train.shuffle(len(train)).map(add_noise, "image", num_parallel_workers=2).batch(32)

    network = nn.SequentialCell(nn.Dense(64, 128), nn.ReLU(), nn.Dense(128, 10))
    optimizer = nn.Adam(network.trainable_params(), 5e-3)
    model = Model(network, nn.CrossEntropyLoss(), optimizer, metrics={"accuracy"})

    model.train(EPOCHS, train, callbacks=LossMonitor(len(train)))
    print(f"test accuracy: {model.eval(test.batch(128))['accuracy']:.3f}")


if __name__ == "__main__":
    main()
