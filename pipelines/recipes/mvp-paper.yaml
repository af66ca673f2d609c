# What the MVP paper's tables share. The paper leaves the Ego4D version, the batch and the length open; they are pinned
# here, with one budget of encoded clips for all methods. Give data.root and each transfer.*.root and .annotations.
extends: ego4d
data: {version: v1}
tasks: [order_agnostic, remainder]  # both order-agnostic horizons
pretrain: {clip_budget: 38400000, batch_size: 32}  # 100,000 steps of MVP
sweep:
  - {seed: [0, 1, 2]}
