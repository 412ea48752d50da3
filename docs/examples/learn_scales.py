"""Learn how much each column should count in the distance, so that noise columns fade."""

import torch

from loclm_xp.nn import LocalLinear

torch.manual_seed(0)
x = torch.randn(400, 5)
y = torch.sin(2 * x[:, 0]) + x[:, 1] ** 2 / 2 + 0.1 * torch.randn(400)  # columns 2 to 4 are noise

layer = LocalLinear(x, y, span=0.15, learn_scale=True)
optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
errors = []
for _ in range(40):
    loss = (layer(None) - y).square().mean()  # leave-one-out, so no row predicts itself
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    errors.append(loss.item() ** 0.5)

scales = layer.log_scale.detach().exp()
print(f"leave-one-out RMSE: {errors[0]:.2f} before, {errors[-1]:.2f} after")
print("scales:", ", ".join(f"{scale:.2f}" for scale in scales / scales.max()))
