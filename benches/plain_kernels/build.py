"""Compiles the plain kernels. Run it to write the PTX of those that race on a card, which may have no compiler."""

from functools import cache
from pathlib import Path

from cuda.build import OPTIONS, CommittedPtx, compile_ptx

from .launcher import PTX

SOURCES = Path(__file__).parents[1] / "gpu_counts" / "jobs"
RACING = ["attention", "nms", "polygons", "rotated"]
AS_OTHERS_COMPILE = [option for option in OPTIONS if option != "--fmad=false"]


def _text(source: Path) -> str:
    return (SOURCES.parent / "plain.cuh").read_text() + source.read_text()


@cache
def compiled(source: Path) -> str:
    return compile_ptx(_text(source), source.name, AS_OTHERS_COMPILE)


def committed() -> list[CommittedPtx]:
    return [CommittedPtx(PTX / f"{name}.ptx", _text(SOURCES / f"{name}.cu"), AS_OTHERS_COMPILE) for name in RACING]


if __name__ == "__main__":
    for module in committed():
        module.update()
