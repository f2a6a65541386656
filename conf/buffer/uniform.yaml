sampling: uniform
capacity: 1_000_000 # transitions
compress: true # lossless
prefetch: false # draw each batch one update ahead, while a GPU is busy
