"""Queries, aggregation and period statistics over the audit record. All reads block."""
