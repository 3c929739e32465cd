"""Lightning fits a variational autoencoder, with its default logger and checkpoints."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 64))
        self.decoder = nn.Sequential(nn.Linear(32, 1024), nn.ReLU(), nn.Linear(1024, 784))

    def forward(self, images):
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2
        return self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp()), divergence

    def training_step(self, images):
        made, divergence = self(images)
        self.log("loss", loss := nn.functional.binary_cross_entropy_with_logits(made, images) + divergence)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


model = Autoencoder()
loader = DataLoader(torch.rand(20_000, 784), batch_size=128, shuffle=True)
trainer = lightning.Trainer(max_epochs=100)
trainer.fit(model, loader)
