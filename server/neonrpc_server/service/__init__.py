"""The gRPC server around the operators."""
