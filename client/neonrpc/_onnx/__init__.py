"""Turns an ONNX file into a graph for the server. Everything here needs the `onnx` extra."""
