"""Changes a native dataset in place, and frees the space of what was changed.

A `DatasetEdit` gathers changes of the episodes in `_episodes` and of the keys in `_keys`, and publishes them with one
new manifest. `datasets` has the format of that. This folder uses `convert` and what that uses.
"""

from ._compact import compact_dataset
from ._edit import DatasetEdit, edit_dataset
from ._revisions import Revision, revisions_of

__all__ = ["DatasetEdit", "Revision", "compact_dataset", "edit_dataset", "revisions_of"]
