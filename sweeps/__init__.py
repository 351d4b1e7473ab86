"""The packaged sweep files, one for each published table."""
