# Summary forecasting on Ego4D, with the checkpoints of table 1.
extends: mvp-table1
transfer: {epic55: null, epic100: null}
tasks: [summary]
