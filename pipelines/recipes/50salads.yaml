extends: breakfast
data: {kind: 50salads}
task_options: {dense: {mistaken_share: 0}}
