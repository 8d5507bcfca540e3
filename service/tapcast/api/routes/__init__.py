"""HTTP routes, with one module per group of endpoints.

A route's `name` forms its OpenAPI operation id, on which generated clients depend.
"""
