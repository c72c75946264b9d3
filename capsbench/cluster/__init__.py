"""The only importer of Ray. It runs in a child process, which `client` starts."""
