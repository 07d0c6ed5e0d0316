"""Descriptions of layers, which `Device.load` turns into models."""
