"""What the package has to tell a user along the way. The command line prints it; a program may configure it."""

import logging

notes = logging.getLogger("shufflenet_backbone")
