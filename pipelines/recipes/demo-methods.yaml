# Every method on the demo, each with the encoded clips of the demo's own training.
extends: demo
tasks: [order_agnostic, order_specific, summary]
pretrain: {clip_budget: 115200, checkpoints: 1}
sweep:
  - seed: [11, 12, 13]
    pretrain.method: [mvp, supervised, cpc, dpc, cvrl, cvrl-sequence, lstcl, constcl, time-equivariant, mvp-centred]
