# Time-equivariant learning with R3D-18. Each of the three splits is pretrained and scored on its own.
data: {kind: ucf101}
tasks: [recognition, retrieval]
shards: {fps: 25}  # the method's speeds count source frames
encoder: {name: r3d-18, frames: 16}
pretrain: {method: time-equivariant, epochs: 200, batch_size: 96, learning_rate: 0.0003, weight_decay: 0.33}
protocol: {frame_stride: 4, spatial_views: 10}
