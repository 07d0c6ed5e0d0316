"""The transport that reaches a server over gRPC."""
