"""What runs beside each private server, in the tool's interpreter and in a sandbox of its own."""
