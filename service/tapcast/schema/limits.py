"""Documented per-sensor limits, each set above realistic use."""

from tapcast.schema.times import MINUTE

MAX_INPUTS = 500
MAX_TARGETS = 16
MAX_HORIZONS = 12
MAX_WINDOW = 10_000
MAX_NAME_LENGTH = 200
MAX_AUTHOR_LENGTHS = {"by": MAX_NAME_LENGTH, "note": 1_000}  # characters per `Author` field
MAX_FORMULA_LENGTH = 1_000
MAX_FORMULA_TERMS = 100  # names, numbers and operations
MAX_LABELS = 1_000  # of one category, in a file or in a sensor's memory
MAX_ENCODED_LABELS = 32  # per category, with their own indicator feature
MAX_PENDING_RESULTS = 10_000
MAX_EXCLUSIONS = 1_000
MAX_CLOCK_LEAD = 5 * MINUTE
# Instruments and historians write numbers such as 1E+30 to mean "no value".
MAX_MAGNITUDE = 1e25
