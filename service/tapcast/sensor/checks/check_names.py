"""Names of the status checks that apply in only some modes. All other checks always apply."""

from enum import Enum, auto


class Check(Enum):
    """`modes.py` selects the set of these that applies to a spec."""

    STALENESS = auto()  # an input's last good value is older than its maximum age
    INPUT_DYNAMICS = auto()  # flatlines and spikes
    INPUT_SENSITIVITY = auto()  # input faults are assessed by their effect on the prediction
    WARM_UP = auto()  # the window has too few results for a good status
    LATEST_RESULTS = auto()  # they are overdue, ahead of the readings, or gross errors
    RESIDUALS = auto()  # interval misses, bias and low skill
    UNCONFIRMED_MODEL = auto()  # an upgrade has refitted the model
