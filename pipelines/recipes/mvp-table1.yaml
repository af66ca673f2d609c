# Order-agnostic forecasting, for every method, on Ego4D, EPIC-55 and EPIC-100.
extends: mvp-paper
transfer: {epic55: {}, epic100: {}}
sweep:
  - pretrain.method: [supervised, cvrl, cpc, lstcl, dpc, cvrl-sequence, constcl, mvp]
    seed: [0, 1, 2]
