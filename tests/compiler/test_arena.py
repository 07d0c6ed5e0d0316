from itertools import combinations

import pytest

from graphs import target
from neonrpc_server.compiler.passes.arena import ALIGNMENT, Life, most_alive, plan_arena


@pytest.mark.parametrize("longest", [1, 5, 40, 400])
def test_buffers_that_are_alive_together_never_overlap(random, longest):
    for count in (0, 1, 2, 30, 300):
        firsts = [random.between(0, count) for _ in range(count)]
        lives = [Life(random.between(0, 3000), t, t + random.between(0, longest)) for t in firsts]
        offsets, size = plan_arena(lives, target().meter)
        for (a, at), (b, to) in combinations(zip(lives, offsets, strict=True), 2):
            if a.first <= b.last and b.first <= a.last and a.nbytes and b.nbytes:
                assert at + a.nbytes <= to or to + b.nbytes <= at
        for life, offset in zip(lives, offsets, strict=True):
            assert offset % ALIGNMENT == 0
            assert offset + life.nbytes <= size
        assert size <= 1.5 * most_alive(lives) + ALIGNMENT


def test_a_chain_takes_turns_between_two_buffers():
    offsets, size = plan_arena([Life(64, step, step + 1) for step in range(50)], target().meter)
    assert (offsets, size) == ([0, 64] * 25, 128)
