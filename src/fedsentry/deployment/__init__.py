"""A federation across machines: identities, the coordinator's service and the site's."""

from importlib.util import find_spec

from fedsentry.errors import FedsentryError

if not all(map(find_spec, ("nvflare", "psutil", "cryptography"))):
    raise FedsentryError(
        "A federation of real processes needs NVFlare. In fedsentry's folder, run: pip install '.[flare]'"
    )
