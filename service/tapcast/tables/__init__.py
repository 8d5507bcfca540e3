"""Convert CSV files, Excel workbooks and frames to readings and lab results.

`dataset.read_dataset` runs the pipeline. Its stages are in these subpackages:

- `readers`: open files, sheets and frames as grids of cells.
- `parsing`: find the header, and parse numbers, timestamps and quality codes.
- `transform`: select, clean and merge signals into batches.
- `diagnostics`: detect missing-value codes, repeated results and target leakage.
"""
