# MVP with MViT-B, as in the paper. It gives no schedule, so the length and the batch are our choice.
data: {kind: ego4d}
tasks: [order_agnostic, order_specific, summary, boundary_free, boundary_free_summary]
encoder: {name: mvit-b}
pretrain: {method: mvp, steps: 100000, batch_size: 32}
