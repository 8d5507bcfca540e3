"""The HTTP service: routes, access control, error responses and metrics."""
