"""Typed requests, results and errors, which the client and the server share."""
