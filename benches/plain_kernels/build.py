"""Compiles the plain kernels. Run it to write the PTX of those that race on a card, which may have no compiler."""

from functools import cache
from pathlib import Path

from cuda.build import OPTIONS, compile_ptx

from .launcher import PTX

SOURCES = Path(__file__).parents[1] / "gpu_counts" / "jobs"
RACING = ["attention", "nms", "polygons", "rotated"]


@cache
def compiled(source: Path) -> str:
    options = [option for option in OPTIONS if option != "--fmad=false"]  # As others compile theirs.
    return compile_ptx((SOURCES.parent / "plain.cuh").read_text() + source.read_text(), source.name, options)


def generated() -> dict[Path, str]:
    return {PTX / f"{name}.ptx": compiled(SOURCES / f"{name}.cu") for name in RACING}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
