"""The protobuf messages, generated from proto/neonrpc/v1/neonrpc.proto."""
