"""What `neonrpc bench` times, and how it shows the result."""
