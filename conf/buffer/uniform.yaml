sampling: uniform
capacity: 1_000_000 # transitions
compress: true # lossless
