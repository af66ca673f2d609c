# The upper block of the supplement's table 1: pretraining on UCF101.
extends: equivariant-table1
data: {kind: ucf101}
evaluate_data: true
transfer: {ucf101: null}
sweep:
  - {encoder.name: [r2plus1d-18], encoder.frames: [16], seed: [0, 1, 2]}
