"""Readers that open text files, workbooks and frames as tables."""
