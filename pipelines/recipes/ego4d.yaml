# MVP with MViT-B, as in the paper. It gives no schedule, so the length and the batch are our choice.
data: {kind: ego4d}
tasks: [order_agnostic, order_specific, summary, boundary_free, boundary_free_summary]
encoder: {name: mvit-b}
pretrain: {method: mvp, steps: 100000, batch_size: 32}
# A training of this length gets the baselines' published settings. Their defaults suit short trainings.
objectives:
  cvrl: &cvrl
    temperature: 0.1
    crop_area: [0.3, 1]
    crop_aspect: [0.5, 2]
    brightness: 0.8
    contrast: 0.8
    saturation: 0.8
    hue: 0.2
    grey: 0.2
    first_blur: 1
    second_blur: 0.1
    second_solarise: 0.2
  cvrl-sequence: *cvrl
  constcl: *cvrl
  lstcl: {<<: *cvrl, temperature: 0.2, momentum: 0.99, predictor_start: random}
# On feature files only the aggregator is trained, which takes minutes on a CPU.
# The tasks are the paper's. The boundary-free ones, which are for new video, would double the time.
with_features:
  tasks: [order_agnostic, order_specific, summary]
  probe: {head: sequence}
  pretrain: {steps: 500, batch_size: 128, learning_rate: 0.0005, checkpoints: 1}
