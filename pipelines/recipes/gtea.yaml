extends: breakfast
data: {kind: gtea}
task_options: {dense: {mistaken_share: 0}}
