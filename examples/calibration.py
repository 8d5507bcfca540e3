"""From a table of standards to a concentration, beside linear regression.

    python examples/calibration.py
    python examples/calibration.py standards.csv --target ppm --inputs R,G,B --sample 141,110,172

With no file it simulates photographs of a dye that darkens with SO2. Needs `tapcast[sklearn]`.
"""

import argparse

import numpy as np
import polars as pl
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from tapcast_solvers.sklearn import GlobalRegressor


def simulate_photograph(ppm, rng):
    """Simulate R, G and B for `ppm`: the dye follows Beer's law until the reagent runs out."""
    absorbance = np.outer(np.tanh(ppm / 110), [0.35, 1.6, 0.15])
    return np.array([205, 200, 190]) * np.exp(-absorbance) + rng.normal(0, 0.3, absorbance.shape)


def read_arguments():
    """Return the standards' inputs and concentrations, and each unknown sample's inputs."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="a CSV table of standards")
    parser.add_argument("--target", help="the column of concentrations; by default the first")
    parser.add_argument("--inputs", help="columns, such as R,G,B; by default all the others")
    parser.add_argument("--sample", action="append", default=[], help="an unknown's inputs")
    arguments = parser.parse_args()
    try:
        unknowns = [np.array(text.split(","), dtype=float) for text in arguments.sample]
        if arguments.file:
            table = pl.read_csv(arguments.file, infer_schema_length=None)
            target = arguments.target or table.columns[0]
            inputs = arguments.inputs.split(",") if arguments.inputs else pl.exclude(target)
            x = table.select(inputs).cast(pl.Float64).to_numpy()
            y = table[target].cast(pl.Float64).to_numpy()
        else:
            rng, y = np.random.default_rng(0), np.repeat(np.arange(0.0, 151, 15), 3)
            x = simulate_photograph(y, rng)
            unknowns = unknowns or list(simulate_photograph(np.array([50.0]), rng))
            print("Simulated standards" + ("" if arguments.sample else "; the unknown is 50 ppm"))
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        parser.error(str(error).splitlines()[0])
    if len(y) < 5 or not np.isfinite(np.column_stack([x, y])).all():
        parser.error("the table needs five or more standards, with a number in every cell")
    if any(len(unknown) != x.shape[1] for unknown in unknowns):
        parser.error(f"each --sample needs {x.shape[1]} numbers")
    return x, y, unknowns


def main():
    x, y, unknowns = read_arguments()
    kernel_model, linear_model = GlobalRegressor().fit(x, y), LinearRegression().fit(x, y)
    penalty, sigma2 = kernel_model.parameters_.penalty, kernel_model.parameters_.sigma2
    print(f"{len(y)} standards: penalty {penalty:.3g}, sigma2 {sigma2:.3g}")

    kernel_rmse, linear_rmse = (
        root_mean_squared_error(y, cross_val_predict(model, x, y, cv=LeaveOneOut()))
        for model in (GlobalRegressor(penalty=penalty, sigma2=sigma2), linear_model)
    )
    print(f"Leave-one-out RMSE: LS-SVR {kernel_rmse:.3g}, linear {linear_rmse:.3g}")

    for unknown in unknowns:
        (value,), (deviation,) = kernel_model.predict([unknown], return_std=True)
        print(
            f"Sample {unknown.round(1)}: LS-SVR {value:.4g} (standard deviation {deviation:.2g}),"
            f" linear {linear_model.predict([unknown])[0]:.4g}"
        )


if __name__ == "__main__":
    main()
