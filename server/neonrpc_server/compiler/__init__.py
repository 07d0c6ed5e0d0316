"""Turns a model into programs, one for each shape of input."""
