"""Writes graphs for the server, and rewrites them. Nothing here knows ONNX."""
