"""Migrations that convert stored data of each earlier format to the next, as it is read.

No other code knows an old format. A step works on plain JSON, never on the current types, so it
stays correct when they change. To change a released stored form, append a step to `UPGRADES`.
"""

from tapcast.schema.migrations.base import Upgrade
from tapcast.schema.migrations.format_1 import UpgradeFromFormat1
from tapcast.schema.migrations.format_2 import UpgradeFromFormat2

__all__ = ["UPGRADES", "Upgrade"]

UPGRADES: list[Upgrade] = [UpgradeFromFormat1(), UpgradeFromFormat2()]
