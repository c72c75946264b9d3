"""What capsbench keeps on disk. docs/formats.md describes every file."""
