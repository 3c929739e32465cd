"""A small CNN on JPEGs, with the usual augmentation for ImageNet."""

import io
import random

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Photos(Dataset):
    def __init__(self):
        self.files = []
        for _ in range(32):
            coarse = Image.fromarray(np.random.randint(256, size=(24, 32, 3), dtype=np.uint8))
            coarse.resize((500, 375), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
            self.files.append(file.getvalue())

    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.files[index % 32])).convert("RGB")
        side = random.randint(150, 375)
        left, top = random.randint(0, 500 - side), random.randint(0, 375 - side)
        image = image.resize((64, 64), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
        image = ImageOps.mirror(image) if torch.rand(()) < 0.5 else image
        for enhance in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhance(image).enhance(np.random.uniform(0.6, 1.4))
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255, index % 32


def stage(before, after):
    return nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2))


model = nn.Sequential(stage(3, 16), stage(16, 32), stage(32, 64), nn.Flatten(), nn.Dropout(), nn.Linear(4096, 32))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
loader = DataLoader(Photos(), batch_size=32, shuffle=True)
for images, labels in loader:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
