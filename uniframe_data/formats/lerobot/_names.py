"""Files of a dataset that LeRobot itself does not know."""

MODALITY = "meta/modality.json"  # GR00T's, which says which parts of the state and the action are which joints.
EXTRAS = "meta/uniframe_metadata.json"  # What an export keeps that LeRobot has no place for.
