"""Run as a process: the `stateroom` command, where one prompt fails every pass that it is in."""

from typing import Any

from gateway.cli.main import main
from gateway.engine.scheduler import Scheduler

FAULT = "\x07\x07"


def inject_faults() -> None:
    run_pass = Scheduler._pass

    def pass_with_faults(
        scheduler: Scheduler, backend: Any, batch: Any, *rest: Any, **named: Any
    ) -> Any:
        answers = run_pass(scheduler, backend, batch, *rest, **named)
        jobs = [chunk.generator.job for chunk in batch]
        if any(len(job.prompt) < 5 and FAULT in job.vocabulary.decode(job.prompt) for job in jobs):
            raise MemoryError("injected")
        return answers

    Scheduler._pass = pass_with_faults


if __name__ == "__main__":
    inject_faults()
    main()
