"""Train a small convolutional network on handwritten digits with PyTorch.

The digits are the copy of the UCI "Optical Recognition of Handwritten Digits" data (E. Alpaydin and
C. Kaynak) that comes with scikit-learn, so nothing is downloaded.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import loader as ds

EPOCHS = 15


def add_noise(image):
    return image + np.random.normal(0, 0.1, image.shape).astype(np.float32)


def main():
    ds.config.set_seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # for so small a model, more threads would only compete with the workers
    device = "cuda" if torch.cuda.is_available() else "cpu"

    digits = load_digits()
    columns = {"image": (digits.images[:, None] / 16).astype(np.float32), "label": digits.target}
    train, test = ds.NumpySlicesDataset(columns, shuffle=False).split([0.8, 0.2])
    train = train.shuffle(len(train)).map(add_noise, "image", num_parallel_workers=2).batch(32)

    model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 6 * 6, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)

    with train.to_device(device) as batches:
        for epoch in range(EPOCHS):
            for images, labels in batches:
                loss = nn.functional.cross_entropy(model(images), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            print(f"epoch {epoch}: loss {loss.item():.3f}")

    with torch.no_grad():
        hits = [model(images).argmax(1) == labels for images, labels in test.batch(128).to_device(device)]
    print(f"test accuracy: {torch.cat(hits).float().mean():.3f}")


if __name__ == "__main__":
    main()
