"""Kernel calls, layers and the graphs that travel all become nodes here. Bad ones are refused."""
