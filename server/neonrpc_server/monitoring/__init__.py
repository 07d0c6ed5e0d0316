"""What the metrics port serves."""
