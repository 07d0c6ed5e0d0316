"""Plans, admits and runs requests. It knows no protocol."""
