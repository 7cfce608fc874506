import pytest

pytest.register_assert_rewrite("harness")

from harness import serve  # noqa: E402


@pytest.fixture
def weir(tmp_path):
    with serve(tmp_path) as server:
        yield server
