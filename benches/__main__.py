"""Time boxwood beside its peers, and hold the ratios against their targets."""

import argparse
import multiprocessing
import shlex
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import torch

from . import publish, report
from .clock import CLOCKS
from .measure import Settings, WrongResultError, measure, set_threads
from .results import TARGET_THREADS, Result, describe_setup
from .row import Row
from .rows import all_rows


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benches", description=__doc__)
    add = parser.add_argument
    add("filters", nargs="*", metavar="FILTER", help="run rows whose name has every word of any one filter")
    add("--against", metavar="PEER", help="only the rows that have a target against this peer, such as mmcv")
    add("--device", choices=CLOCKS, help="where to run (default: cuda if there is a GPU)")
    add(
        "--training",
        action=argparse.BooleanOptionalAction,
        help="only the rows of training sizes, or none of them (default: all rows on a GPU, none of them on a CPU)",
    )
    add("--threads", nargs="+", type=int, metavar="N", help="CPU thread counts (default: 1 2)")
    add("--seed", type=int, default=0, help="seed of the inputs (default: 0)")
    add("--budget", type=float, metavar="SECONDS", help="time for a row at each thread count (default: 3)")
    add("--quick", action="store_true", help="two threads, a budget of 1, and one round for slow peers")
    add("--alone", action="store_true", help="leave out the peers, and so the check against them")
    add("--list", action="store_true", help="name the rows and stop")
    add("--write", action="store_true", help="store these rows and redraw the page and chart in docs/")
    add("--redraw", action="store_true", help="run nothing, and redraw docs/ from the stored results (default: of cpu)")
    args = parser.parse_args()
    if (args.write or args.redraw) and not find_spec("matplotlib"):
        parser.error("--write and --redraw need matplotlib")
    if args.redraw:
        args.device = args.device or "cpu"
        if args.write or args.filters or args.against:
            parser.error("--redraw draws every stored row and runs none: no --write, --against or filters")
        if not publish.stored(args.device):
            parser.error(f"no results are stored for {args.device}: run with --write first")
        return args
    args.device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch sees none")
    if args.device == "cuda" and args.threads:
        parser.error("--threads is for --device cpu")
    if args.device == "cpu":
        if args.training and args.write:
            parser.error("the rows of training sizes are stored only for --device cuda")
        args.training = bool(args.training)
    in_full = [1, TARGET_THREADS] if args.device == "cpu" else [TARGET_THREADS]
    args.threads = sorted(set(args.threads or ([TARGET_THREADS] if args.quick else in_full)))
    if args.threads[0] < 1:
        parser.error("--threads must be 1 or more")
    if args.write and (args.quick or args.alone or args.threads != in_full):
        parser.error("--write needs the full method: no --quick, --alone or other --threads")
    return args


def choose(filters: list[str], peer: str | None, training: bool | None) -> list[Row]:
    def matches(pattern: str, name: str) -> bool:
        return all(word in name for word in pattern.split())

    rows = {name: row for name, row in all_rows().items() if training in (None, row.is_training)}
    if peer:
        rows = {name: row for name, row in rows.items() if any(target.rival == peer for target in row.targets)}
        if not rows:
            sys.exit(f"No row has a target against {peer!r}.")
    for pattern in filters:
        if not any(matches(pattern, name) for name in rows):
            sys.exit(f"No row matches {pattern!r}. --list names them.")
    return [row for name, row in rows.items() if not filters or any(matches(pattern, name) for pattern in filters)]


def start_workers(thread_counts: list[int]) -> dict[int, ProcessPoolExecutor]:
    """A process for each thread count. They take turns, so that both sides of a speed-up are close in time."""
    spawn = multiprocessing.get_context("spawn")
    return {n: ProcessPoolExecutor(1, spawn, set_threads, (n,)) for n in thread_counts}


def run(rows: list[Row], thread_counts: list[int], settings: Settings) -> tuple[list[tuple[Row, Result]], list[str]]:
    """The results, and the names of the rows that failed. A row that does not fit on the GPU is in neither."""
    setup, command = describe_setup(settings.device), shlex.join(["python", "-m", "benches", *sys.argv[1:]])
    print(setup)
    results, failed, workers = [], [], start_workers(thread_counts)
    for number, row in enumerate(rows, 1):
        if sys.stderr.isatty():
            print(f"row {number} of {len(rows)}", end="\r", file=sys.stderr, flush=True)
        try:
            by_threads = {n: worker.submit(measure, row.name, settings).result() for n, worker in workers.items()}
        except WrongResultError as error:
            print(f"\nWRONG: {error}", flush=True)
            failed.append(row.name)
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError):
                print(f"\nOUT OF MEMORY: {row.name}: {error}", flush=True)
            else:
                print(f"\nFAILED: {row.name}", "".join(traceback.format_exception(error)), sep="\n", flush=True)
                failed.append(row.name)
            # The process may have died, and after a fault in a kernel CUDA refuses all further work in it.
            for worker in workers.values():
                worker.shutdown()
            workers = start_workers(thread_counts)
        else:
            results.append((row, Result(setup, command, by_threads, settings.device)))
            print(report.terminal(*results[-1]), flush=True)
    for worker in workers.values():
        worker.shutdown()
    return results, failed


def main() -> None:
    args = parse_arguments()
    if args.redraw:
        publish.redraw(args.device)
        return
    rows = choose(args.filters, args.against, args.training)
    if args.list:
        print(*(row.name for row in rows), sep="\n")
        return
    budget, least_rounds = (1, 1) if args.quick else (3, 3)
    settings = Settings(args.seed, args.budget or budget, least_rounds, args.alone, args.device)
    results, failed = run(rows, args.threads, settings)
    print(f"\n{report.tally(results)}")
    if left_out := len(rows) - len(results) - len(failed):
        print(f"Of {len(rows)} rows: {left_out} did not fit in the GPU's memory.")
    if failed or not results:
        sys.exit(f"Of {len(rows)} rows: {len(failed)} wrong or failed, {len(results)} timed. {'; '.join(failed)}")
    if args.write:
        publish.store({row.name: result for row, result in results}, args.device)
        publish.redraw(args.device)


if __name__ == "__main__":
    main()
