# Pretext accuracy against mAP, over the checkpoints of one training.
extends: mvp-paper
pretrain: {evaluate_all_checkpoints: true}
