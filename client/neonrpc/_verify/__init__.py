"""Float64 references, computed on the client, that a device's answers are held to."""
