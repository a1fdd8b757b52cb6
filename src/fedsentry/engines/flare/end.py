"""One party's end of the network. NVFlare frames messages, binds names to certificates and redials."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from nvflare.fuel.f3.comm_error import CommError
from nvflare.fuel.f3.communicator import Communicator
from nvflare.fuel.f3.endpoint import Endpoint, EndpointState
from nvflare.fuel.f3.message import AppIds, Message
from nvflare.fuel.utils.constants import Mode

from fedsentry.engines.flare.driver import Line, Listening, StrictDriver

# Whatever matters to an operator is said in fedsentry's own words.
logging.getLogger("nvflare").addHandler(logging.NullHandler())


class End:
    """The callbacks run on the network's thread, and must be quick."""

    def __init__(
        self,
        name: str,
        driver: StrictDriver,
        on_message: Callable[[Line, bytes], None],
        on_change: Callable[[bool], None],
    ) -> None:
        """`on_change` hears whether a peer came or went."""
        self.driver, self.on_message, self.on_change = driver, on_message, on_change
        self.communicator = Communicator(Endpoint(name))
        # NVFlare's pool of 100 threads would reorder frames, and grow while rounds are fast.
        frames = self.communicator.conn_manager
        frames.process_frame = frames.process_frame_task
        self.communicator.register_message_receiver(AppIds.DEFAULT, self)
        self.communicator.register_monitor(self)
        mode = Mode.PASSIVE if isinstance(driver, Listening) else Mode.ACTIVE
        self.communicator.add_connector_advanced(driver, mode, {"scheme": "satcp", "url": name}, secure=True)

    def __enter__(self) -> Self:
        self.communicator.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.driver.hang_up()
        self.communicator.stop()

    def send(self, peer: str, payload: bytes) -> None:
        """Never waits. A message to a peer that has gone is lost, as it might be on the way."""
        with suppress(CommError):
            self.communicator.send(Endpoint(peer), AppIds.DEFAULT, Message(None, payload))

    def process_message(self, endpoint: Any, connection: Line, app_id: int, message: Any) -> None:
        self.on_message(connection, message.payload or b"")

    def state_change(self, endpoint: Any) -> None:
        self.on_change(endpoint.state == EndpointState.READY)
