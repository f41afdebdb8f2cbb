"""Train a small network on handwritten digits with JAX.

The digits are the copy of the UCI "Optical Recognition of Handwritten Digits" data (E. Alpaydin and
C. Kaynak) that comes with scikit-learn, so nothing is downloaded.
"""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

import loader as ds

EPOCHS = 20
LEARNING_RATE = 0.3


def add_noise(image):
    return image + np.random.normal(0, 0.1, image.shape).astype(np.float32)


def new_layer(key, inputs, outputs):
    return jax.random.normal(key, (inputs, outputs)) * (2 / inputs) ** 0.5, jnp.zeros(outputs)


def predict(layers, images):
    (weights_1, bias_1), (weights_2, bias_2) = layers
    return jax.nn.relu(images @ weights_1 + bias_1) @ weights_2 + bias_2


def cross_entropy(layers, images, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(predict(layers, images)), labels[:, None], 1).mean()


@jax.jit
def step(layers, images, labels):
    loss, gradients = jax.value_and_grad(cross_entropy)(layers, images, labels)
    return jax.tree.map(lambda value, gradient: value - LEARNING_RATE * gradient, layers, gradients), loss


def main():
    ds.config.set_seed(0)
    ds.config.set_multiprocessing_start_method("spawn")  # JAX warns of every fork
    device = jax.devices()[0]

    digits = load_digits()
    columns = {"image": (digits.data / 16).astype(np.float32), "label": digits.target}
    train, test = ds.NumpySlicesDataset(columns, shuffle=False).split([0.8, 0.2])
    train = train.shuffle(len(train)).map(add_noise, "image", num_parallel_workers=2)
    train = train.batch(32, drop_remainder=True)  # one shape, so one compilation

    layers = [new_layer(jax.random.key(0), 64, 128), new_layer(jax.random.key(1), 128, 10)]

    with train.to_device(device) as batches:
        for epoch in range(EPOCHS):
            for images, labels in batches:
                layers, loss = step(layers, images, labels)
            print(f"epoch {epoch}: loss {loss:.3f}")

    images, labels = next(test.batch(len(test)).create_tuple_iterator(framework="jax"))
    print(f"test accuracy: {(predict(layers, images).argmax(1) == labels).mean():.3f}")


if __name__ == "__main__":
    main()
