"""Files: netCDF, the checkpoint log, and plain data as bytes."""
