"""Times every kind and interface at a small and a large size, one benchmark after another."""

import argparse
import subprocess
import sys
import time

RUNS = (
    "release",
    "query --paper",
    "slide --kinds auto",
    "library",
    "service --parts reading batches",
    "service --parts calls --stores sqlite",
    "commands",
    "features",
    "files",
)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    started, failed = time.monotonic(), []
    for run in RUNS:
        print(f"# python -m benchmarks.{run}", end="\n\n", flush=True)
        if subprocess.run([sys.executable, "-m", *f"benchmarks.{run}".split()]).returncode:
            failed.append(run)
        print(f"{(time.monotonic() - started) / 60:.1f} minutes so far", end="\n\n", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
