"""Format-independent parsing of headers, numbers, timestamps and quality codes."""
