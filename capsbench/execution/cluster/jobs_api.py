"""Run a capsbench command on a cluster's head through the Ray Jobs API."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from ray.job_submission import JobSubmissionClient

from capsbench.errors import InputError
from capsbench.execution.events import FOLLOW_WITH, Event
from capsbench.execution.private import refusal


def run_job(
    emit: Callable[[Event], None],
    address: str,
    folder: Path,
    arguments: list[str],
    variables: dict[str, str],
    detach: bool,
) -> int:
    """Upload `folder`, run the command in it, relay its output, and return its exit code.

    With `detach`, return 0 as soon as the run has started.
    """
    try:
        client = JobSubmissionClient(address)
        job = client.submit_job(
            entrypoint=shlex.join(["python", "-m", "capsbench", *arguments]),
            # Stopping the job leaves its trials time to checkpoint.
            runtime_env={
                "working_dir": str(folder),
                "env_vars": variables | {"RAY_JOB_STOP_WAIT_TIME_S": "30"},
            },
        )
    except Exception as error:
        raise refusal(f"submit to {address}", error, "is that Ray's dashboard?") from None
    emit(Event("started", text=f"Submitted. To stop it: ray job stop --address {address} {job}\n"))
    lost = InputError(f"{address}: the connection was lost, but the job keeps running")
    try:
        if asyncio.run(_relay_output(client.tail_job_logs(job), emit, detach)):
            return 0
        info = client.get_job_info(job)
    except Exception:
        raise lost from None
    if not info.status.is_terminal():
        raise lost
    if info.driver_exit_code is None and info.message:
        emit(Event("failed", text=f"{info.message.strip().splitlines()[0]}\n"))
    return 0 if info.status == "SUCCEEDED" else max(info.driver_exit_code or 1, 1)


async def _relay_output(
    chunks: AsyncIterator[str], emit: Callable[[Event], None], detach: bool
) -> bool:
    """Pass on the job's output in whole lines, without Ray's own. Returns whether it detached."""
    unfinished = ""
    async for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split("\n")
        for line in lines:
            if detach and line.startswith(FOLLOW_WITH):
                emit(Event("started", text=f"{line}\n"))
                return True
            if "job_manager.py" not in line and not line.startswith("Running entrypoint for job"):
                emit(Event("step", text=f"{line}\n"))
    if unfinished:
        emit(Event("step", text=unfinished))
    return False
