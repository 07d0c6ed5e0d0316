# Each board's metrics port, like "192.168.1.20:9464". Prometheus notices changes by itself.
# Use addresses: a container cannot resolve .local names.
- targets: []
