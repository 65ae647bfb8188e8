"""A comparison of node detectors, features and pruning rules for image graphs, on Fashion-MNIST."""

import sys

from visadj_plugin.errors import InputError
from visadj_plugin.extras import require_extra

try:  # Checked here, because every module of the study imports the extra before its command starts.
    require_extra("study", "The graph construction study")
except InputError as error:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(2)
