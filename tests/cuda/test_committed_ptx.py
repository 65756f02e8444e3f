"""The check that a committed PTX file matches its source."""

from dataclasses import replace

import pytest

from cuda import build


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "FOLDER", tmp_path)
    (tmp_path / "outer.cuh").write_text('#include "inner.cuh"\n')
    (tmp_path / "inner.cuh").write_text("constexpr int VALUE = 41;\n")
    source = '#include "outer.cuh"\nextern "C" __global__ void fill(int* to) { *to = VALUE; }\n'
    module = build.CommittedPtx(tmp_path / "fill.ptx", source, build.OPTIONS)
    assert not module.is_current()
    module.update()
    assert module.is_current()
    return module


def test_another_source_or_option_makes_it_stale(module):
    assert not replace(module, source=module.source.replace("VALUE", "-VALUE")).is_current()
    assert not replace(module, options=module.options[:-1]).is_current()


def test_only_the_headers_that_it_reaches_make_it_stale(module, tmp_path):
    (tmp_path / "unused.cuh").write_text("constexpr int OTHER = 1;\n")
    assert module.is_current()
    (tmp_path / "inner.cuh").write_text("constexpr int VALUE = 4242;\n")
    assert not module.is_current()
    module.update()
    assert module.is_current()
    assert ", 4242;" in module.path.read_text()


def test_an_edit_by_hand_makes_it_stale(module):
    module.path.write_text(module.path.read_text().replace(", 41;", ", 42;"))
    assert not module.is_current()
