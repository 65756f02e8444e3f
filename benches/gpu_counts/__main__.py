"""Runs our CUDA kernels and plain ones on the stand-in driver, at training shapes. A missed target exits with 1."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from tests.cuda import standin

from ..text import table
from . import jobs
from .counts import CountingHost, Counts, count
from .job import Job
from .plain import Plain

WORK = ["instructions", "sectors", "atomics"]
MOST_GROWTH = 1.2
MOST_SECONDS_TO_COMPILE = 0.3
HEADER = ["Job", "Images", "Warp instructions", "Sectors", "Atomics", "Longest block", "Launches", "Registers"]


def all_jobs() -> list[Job]:
    names = [module.name for module in pkgutil.iter_modules(jobs.__path__)]
    return [job for name in names for job in importlib.import_module(f"{jobs.__name__}.{name}").JOBS]


def agree(ours: Tensor, plain: Tensor, tolerance: float) -> bool:
    if ours.shape != plain.shape or not ours.is_floating_point():
        return torch.equal(ours, plain)
    return bool(torch.dist(ours.double(), plain.double()) < tolerance * plain.double().norm())


def measure(host: CountingHost, job: Job, images: int) -> tuple[Counts, Counts]:
    torch.manual_seed(0)
    rivals = job.build(images)
    results, ours = count(host, rivals.ours)
    with standin.current_context(standin.primary_context(0)):
        expected, plain = count(host, partial(rivals.plain, Plain(host)))
    if not all(agree(*pair, job.tolerance) for pair in zip(results, expected, strict=True)):
        sys.exit(f"{job.name}: our kernels and the plain ones give different results.")
    return ours, plain


def misses(job: Job, measured: dict[int, tuple[Counts, Counts]]) -> Iterator[str]:
    (fewest, (first, _)), *_ = measured.items()
    for images, (ours, plain) in measured.items():
        for what in WORK:
            allowed = plain.total(what) * (job.share_of_instructions if what == "instructions" else 1)
            if ours.total(what) > allowed:
                yield f"{ours.total(what):,} {what} at a batch of {images}, and at most {allowed:,.0f} are allowed"
            if ours.total(what) / images > MOST_GROWTH * first.total(what) / fewest:
                yield f"{what} for each image are over {MOST_GROWTH} times as many at {images} images as at {fewest}"
        if job.most_bytes is not None and ours.working_bytes >= job.most_bytes:
            yield f"{ours.working_bytes:,} bytes of working memory, and under {job.most_bytes:,} are allowed"
    if job.most_registers is not None and ours.registers > job.most_registers:
        yield f"{ours.registers} registers, and {job.most_registers} are allowed"
    if any(each.spills for each in ours.assemblies):
        yield "a kernel spills registers"
    if (seconds := sum(each.seconds for each in ours.assemblies)) >= MOST_SECONDS_TO_COMPILE:
        yield f"a first call compiles for {seconds:.2f} s, and under {MOST_SECONDS_TO_COMPILE} s are allowed"


def short(number: int) -> str:
    unit, suffix = next(each for each in [(10**6, "M"), (10**3, "k"), (1, "")] if number >= each[0] or not each[1])
    return f"{float(f'{number / unit:.3g}'):g}{suffix}"


def cells(counts: Counts) -> list[str]:
    longest = max(call.longest_block for call in counts.calls)
    return [*map(short, [*map(counts.total, WORK), longest, len(counts.calls), counts.registers])]


def by_kernel(counts: Counts) -> Iterator[list[str]]:
    for kernel in dict.fromkeys(call.kernel for call in counts.calls if call.kernel):
        yield [f"- `{kernel}`", "", *cells(Counts([call for call in counts.calls if call.kernel == kernel], 0)), "", ""]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.gpu_counts", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="run the jobs whose name has any of these")
    parser.add_argument("--kernels", action="store_true", help="add a line for each of our kernels")
    parser.add_argument("--quick", action="store_true", help="run only each job's smallest batch")
    args = parser.parse_args()
    chosen = [job for job in all_jobs() if not args.filters or any(word in job.name for word in args.filters)]
    if not chosen:
        parser.error(f"no job matches. They are: {', '.join(job.name for job in all_jobs())}")
    lines, missed = [], []
    with CountingHost().diverting() as host:
        for job in chosen:
            print(f"Counting {job.name}", file=sys.stderr)
            measured = {images: measure(host, job, images) for images in job.batches[: 1 if args.quick else None]}
            missed += [f"- {job.name}: {miss}." for miss in misses(job, measured)]
            for images, (ours, plain) in measured.items():
                pairs = map(" / ".join, zip(cells(ours), cells(plain), strict=True))
                seconds = sum(each.seconds for each in ours.assemblies)
                lines.append([job.name, str(images), *pairs, short(ours.working_bytes), f"{seconds:.2f}"])
                lines += by_kernel(ours) if args.kernels else []
    print("Where a cell has two figures, the first is boxwood's and the second is that of the plain kernels.\n")
    print(table([*HEADER, "Working bytes", "Compiling, s"], lines))
    print("\nThese targets are missed:\n" if missed else "\nEvery target is met.", *missed, sep="\n")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
