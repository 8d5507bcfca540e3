import pandas as pd
import polars as pl
import pytest

from tapcast.simulator import FURNACE, table
from tests.support.server import start_server


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    with start_server(f"sqlite:///{tmp_path_factory.mktemp('store')}/tapcast.db") as server:
        yield server


@pytest.fixture
def history():
    """A simulated furnace with 50 lab results, in Polars, with times in UTC."""
    return table(FURNACE, 300).with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))


@pytest.fixture
def indexed(history):
    """The `history` frame in pandas, indexed by local time."""
    frame = pd.DataFrame(history.to_dict(as_series=False)).set_index("time")
    return frame.tz_convert("Asia/Shanghai").rename_axis(None)
