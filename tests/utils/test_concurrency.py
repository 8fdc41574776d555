import threading

from hypothesis import given
from hypothesis import strategies as st

from derain.utils.concurrency import Overlap, map_blocks, run_pipelined, use_block_threads


@given(st.lists(st.tuples(st.sampled_from(Overlap), st.integers(0, 2)), max_size=8), st.integers(1, 3))
def test_results_are_ordered_and_exclusive_tasks_run_alone(specifications, max_workers):
    active = set()

    def run_task(index, overlap, yield_count):
        active.add(index)
        for _ in range(yield_count):
            yield overlap
            assert overlap or active == {index}
        active.remove(index)
        return index

    tasks = (run_task(index, *specification) for index, specification in enumerate(specifications))
    assert list(run_pipelined(tasks, max_workers)) == list(range(len(specifications)))


def test_read_compute_and_write_overlap():
    barrier = threading.Barrier(3, timeout=30)

    def run_task(waiting_stage):
        for stage in ("read", "compute", "write"):
            assert (threading.current_thread() is threading.main_thread()) == (stage == "compute")
            if stage == waiting_stage:
                barrier.wait()
            if stage != "write":
                yield Overlap.STAGES
        return waiting_stage

    assert list(run_pipelined(map(run_task, ["write", "compute", "read"]))) == ["write", "compute", "read"]


def test_small_tasks_run_at_once():
    barrier = threading.Barrier(3, timeout=30)

    def run_task(index):
        yield Overlap.FULL
        barrier.wait()
        return index

    assert list(run_pipelined(map(run_task, range(6)), 3)) == list(range(6))


def test_blocks_use_only_the_allowed_threads():
    barrier = threading.Barrier(2, timeout=30)

    def get_thread(_):
        barrier.wait()
        return threading.get_ident()

    with use_block_threads(2):
        assert len(set(map_blocks(get_thread, range(40)))) == 2
    assert set(map_blocks(lambda _: threading.get_ident(), range(40))) == {threading.get_ident()}
