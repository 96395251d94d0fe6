"""What text and Parquet tables share: columns with roles, and rows to gather into sets."""
