"""Files: netCDF, the checkpoint log, and plain data packed as bytes."""
