"""The front door for gRPC."""
