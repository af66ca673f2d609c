"""From video files to shards of clips. Free of torch, like the processes that run it."""
