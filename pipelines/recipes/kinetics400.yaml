extends: ucf101
data: {kind: kinetics400}
protocol: {spatial_views: 1}  # ten crops of 260,000 videos would be 53 GB of features
