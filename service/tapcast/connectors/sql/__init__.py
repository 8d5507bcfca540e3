"""Read lab results from a database. Requires the `sql` extra and a driver."""
