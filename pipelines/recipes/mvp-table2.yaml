# Order-specific forecasting, with the checkpoints of table 1.
extends: mvp-table1
tasks: [order_specific]
