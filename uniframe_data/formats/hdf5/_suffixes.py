"""The names by which HDF5 files are found in a folder."""

SUFFIXES = (".hdf5", ".h5", ".hdf", ".he5")
