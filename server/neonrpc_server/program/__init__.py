"""Builds native programs: views of buffers, steps between them, and the arena that holds them."""
