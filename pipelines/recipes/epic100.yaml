data: {kind: epic100}
tasks: [order_agnostic, order_specific, remainder, boundary_free]
encoder: {name: mvit-b}
pretrain: {method: mvp, steps: 20000, batch_size: 32}
