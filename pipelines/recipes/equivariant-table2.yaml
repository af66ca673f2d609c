# The starred rows of the supplement's table 2: retrieval on split 1 after Kinetics-400 pretraining.
extends: equivariant-table1
transfer: {ucf101: {folds: [1]}, hmdb51: {folds: [1]}}
tasks: [retrieval]
finetune: {tasks: []}
sweep:
  - {encoder.name: [r3d-18, r2plus1d-18], encoder.frames: [16], protocol.spatial_views: [1, 10], seed: [0, 1, 2]}
