"""Files on a server or in a bucket, read by range. All but `urls` needs the extra `remote`."""
