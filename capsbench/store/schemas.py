"""The columns of the tables in the trial store."""

import polars as pl

REGION_METRICS = ("dice", "jaccard", "hd", "ahd", "hd95", "assd")
IVUS_METRICS = (
    "ivus_jaccard",
    "ivus_hd",
    "ivus_area_difference",
    "plaque_burden_error",
    "encloses_lumen",
)
METRICS = REGION_METRICS + IVUS_METRICS
FRAME_COLUMNS = ("frame", "patient", "class", *REGION_METRICS, "unit", "missed", *IVUS_METRICS)

SCORES = pl.Schema(
    {
        "frame_number": pl.Int64,
        "class_number": pl.Int64,
        **dict.fromkeys(METRICS, pl.Float64),
        "missed": pl.Boolean,
    }
)
HISTORY = pl.Schema(
    {
        "epoch": pl.Int64,
        "step": pl.Int64,
        "loss": pl.Float64,
        "class_number": pl.Int64,
        "validation_dice": pl.Float64,
    }
)
OUTCOME = pl.Schema(
    {
        "best_epoch": pl.Int64,
        "seconds": pl.Float64,
        "inference_ms": pl.Float64,
        "peak_memory_mb": pl.Float64,
        "device": pl.String,
        "threads": pl.Int64,
        "workers": pl.Int64,
        "kernel": pl.String,
        "kernel_fault": pl.String,
        "resumed": pl.Int64,
    }
)
