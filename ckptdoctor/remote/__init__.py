"""Files on a server or in a bucket, read by range. URLs of checkpoints need the extra `remote`."""
