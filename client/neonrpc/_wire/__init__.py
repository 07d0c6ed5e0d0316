"""What the client and the server both know about the wire."""
