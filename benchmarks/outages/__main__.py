"""Whether runs outlast long outages, and what it costs to keep many of them waiting."""

from benchmarks.outages.outage import outage
from benchmarks.outages.waiting import waiting
from benchmarks.parts import main

if __name__ == "__main__":
    main("benchmarks.outages", __doc__, [outage, waiting])
