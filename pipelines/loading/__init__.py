"""From shards to batches of cropped pixels. Free of torch, like the processes that run it."""
