"""Run the real nnU-Net as a trial."""
