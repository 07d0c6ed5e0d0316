"""The kernels and the server behind `neonrpc`. Nothing in this package is public."""
