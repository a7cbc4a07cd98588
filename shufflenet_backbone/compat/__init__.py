"""Every workaround for an upstream fault."""

import mmengine  # noqa: F401  # first: see registration.py
