"""Reads what callers pass into the plain values and arrays that travel."""
