extends: epic100
data: {kind: epic55}
