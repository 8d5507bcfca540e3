"""Read from and write to OPC UA servers. Requires the `opcua` extra."""

import logging

# asyncua logs a traceback for each lost connection. The connector logs its exceptions instead.
logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)
