sampling: uniform
capacity: 1_000_000
compress: true
prefetch: false
