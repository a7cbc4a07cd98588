"""Every workaround for a fault in another library is here."""

import mmengine  # noqa: F401  # must be imported first: see registration.py
