"""The transport that reaches a server over gRPC."""

import os

# gRPC's default poller, epoll, has state that a forked child shares with its parent, and that can
# crash the child. gRPC reads this variable once, as it starts; other programs must not inherit it.
if "GRPC_POLL_STRATEGY" not in os.environ:
    os.environ["GRPC_POLL_STRATEGY"] = "poll"
    try:
        import grpc

        grpc.insecure_channel("unix:unused").close()  # it starts gRPC, and connects to nothing
    finally:
        del os.environ["GRPC_POLL_STRATEGY"]
