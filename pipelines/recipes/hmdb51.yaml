extends: ucf101
data: {kind: hmdb51}
