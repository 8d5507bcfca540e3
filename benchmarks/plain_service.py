"""The peer over HTTP: plain FastAPI endpoints, one bare and one that refits for each query."""

import argparse

import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_limits

from benchmarks.windows import simulate

PAPER_SIZE, PAPER_INPUTS, PAPER_SIGMA2 = 908, 6, 36


class Query(BaseModel):
    values: dict[str, float]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    window = simulate(PAPER_SIZE, PAPER_INPUTS, memory=0)
    app = FastAPI()

    @app.get("/healthz")
    def check_liveness() -> None: ...

    @app.post("/bare")
    def sum_values(query: Query) -> dict[str, float]:
        return {"value": sum(query.values.values())}

    @app.post("/refit")
    def refit(query: Query) -> dict[str, float]:
        x = np.array([list(query.values.values())])
        weights = np.exp(-((window.x - x) ** 2).sum(axis=1) / PAPER_SIGMA2)
        ridge = KernelRidge(alpha=1, kernel="rbf", gamma=1 / PAPER_SIGMA2)
        return {"value": ridge.fit(window.x, window.y, sample_weight=weights).predict(x)[0]}

    with threadpool_limits(1):
        uvicorn.run(app, port=parser.parse_args().port, log_level="error", timeout_keep_alive=600)


if __name__ == "__main__":
    main()
