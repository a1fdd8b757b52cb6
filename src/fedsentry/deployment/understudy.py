"""A site's process in a rehearsal. Its parcel comes on standard input, and it ends when that closes."""

import math
import os
import sys
import threading
from pathlib import Path

from fedsentry.deployment.agent import Agent
from fedsentry.deployment.enrolment import SiteFolder
from fedsentry.deployment.files import make_private
from fedsentry.deployment.parcel import Parcel
from fedsentry.deployment.participation import Premises
from fedsentry.deployment.policy import SiteSettings
from fedsentry.engines.codec import decode


def main(identity: str, folder: str, address: str) -> None:
    size = int.from_bytes(sys.stdin.buffer.read(8))
    if not size or len(packed := sys.stdin.buffer.read(size)) < size:
        return
    threading.Thread(target=_end_with_the_coordinator, daemon=True).start()
    parcel = decode(Parcel, packed, math.inf)
    del packed
    train, validation, test = (each.unpacked() for each in parcel.holdings)
    own = SiteSettings(models=(parcel.model,), least_class_rows=0, coordinator=address)
    make_private(Path(folder))
    premises = Premises(parcel.name, own, Path(folder), lambda _: (train, validation, test), parcel.fault)
    Agent(SiteFolder(Path(identity)), premises).serve(once=False)


def _end_with_the_coordinator() -> None:
    """The pipe closes even when the coordinator is killed outright."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
