"""The cases, one file per library. A model has the name of its case and takes the data of `cases.load`."""
