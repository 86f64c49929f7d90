"""A training script as a user of PyTorch has it."""

import torch
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn


def fit(X, y, seed, settings):
    one_hot = (
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        list(X.select_dtypes(exclude="number")),
    )
    encoder = make_column_transformer(one_hot, remainder=StandardScaler()).fit(X)
    return encoder, fit_behind(encoder, X, y, seed, settings)


def fit_behind(encoder, X, y, seed, settings):
    torch.manual_seed(seed)
    inputs, labels = torch.tensor(encoder.transform(X), dtype=torch.float32), torch.tensor(y.to_numpy())
    network = nn.Sequential(nn.Linear(inputs.shape[1], 64), nn.ReLU(), nn.Linear(64, 2))
    optimiser = torch.optim.Adam(network.parameters(), 0.05, weight_decay=settings.get("weight_decay", 0))
    for _ in range(settings.get("epochs", 100)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs), labels).backward()
        optimiser.step()
    return network.eval()
