# The other rows of the supplement's table 2: pretraining on UCF101.
extends: equivariant-table2
data: {kind: ucf101, folds: [1]}
evaluate_data: true
transfer: {ucf101: null}
