"""Wrong pasts in the training of `recognised-past`."""

import torch

from mvp.heads.sequence.mistakes import with_mistakes
from mvp.heads.sequence.steps import Timeline


def test_a_share_gets_the_whole_past_of_another_at_its_own_length_and_each_draw_differs():
    lengths, generator = [5 + number % 7 for number in range(1000)], torch.Generator().manual_seed(0)
    true = [Timeline(number + torch.linspace(0, 0.5, n), torch.rand(n, 3)) for number, n in enumerate(lengths)]

    told, again = (with_mistakes(true, 0.3, generator) for _ in range(2))

    sources = [int(each.inputs[0]) for each in told]
    assert 250 < sum(source != number for number, source in enumerate(sources)) < 350
    assert sources != [int(each.inputs[0]) for each in again]
    for own, each, source in zip(true, told, sources, strict=True):
        assert each.clock is own.clock
        torch.testing.assert_close(each.inputs, source + torch.linspace(0, 0.5, len(own)), rtol=0, atol=0.07)
