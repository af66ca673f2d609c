# The offset between the observed and the future clips.
extends: mvp-paper
sweep:
  - objectives.mvp.offset: [1, 4, 8, 12, 16, geometric, random]
    seed: [0, 1, 2]
