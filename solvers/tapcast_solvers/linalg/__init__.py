"""Linear algebra: kernels, KKT systems and their solvers."""
