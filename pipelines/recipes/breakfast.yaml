# Dense anticipation on MS-TCN's data folder, with or without its features/. Each official split is scored on its own.
data: {kind: breakfast}
tasks: [dense]
pretrain: {method: none}
probe: {head: sequence}
task_options: {dense: {mistaken_share: 0.3}}  # its usual recogniser is wrong more often than right
