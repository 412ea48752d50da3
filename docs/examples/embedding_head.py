"""Train a small network to embed rows so that a local linear head predicts well."""

import torch
from torch.utils.data import DataLoader, TensorDataset

from loclm_xp.nn import LocalLinear

torch.manual_seed(0)
x = torch.randn(1500, 10)
y = torch.sin(x[:, :4].sum(dim=1)) + 0.1 * torch.randn(1500)
train, test = slice(0, 1200), slice(1200, None)

embed = torch.nn.Sequential(torch.nn.Linear(10, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
head = LocalLinear(span=0.3)
optimizer = torch.optim.Adam(embed.parameters(), lr=0.02)


@torch.no_grad()
def held_out_error():
    """Predict the test rows from all the training rows."""
    predictions = head(embed(x[test]), embed(x[train]), y[train])
    return (predictions - y[test]).square().mean().sqrt().item()


before = held_out_error()
for _ in range(15):
    for rows, labels in DataLoader(TensorDataset(x[train], y[train]), batch_size=200, shuffle=True):
        # Each row of the batch is predicted from the others.
        loss = (head(None, embed(rows), labels) - labels).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
after = held_out_error()
print(f"held-out RMSE: {before:.2f} before, {after:.2f} after")
